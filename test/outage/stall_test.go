package outage

import (
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// eachTopology runs a test on a single server and on a cluster of one node, which
// nobody can report as failed however long it stalls.
func eachTopology(t *testing.T, play func(*testing.T, *redistest.Server)) {
	t.Run("single", func(t *testing.T) {
		t.Parallel()
		play(t, redistest.Start(t))
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		play(t, redistest.StartCluster(t, 1, 0).Servers[0])
	})
}

// awaitStale repeats a read, which must always give want, until a stale reply has been given.
func awaitStale(s *rig.Sidecar, c *redistest.Conn, read, want string) {
	s.T.Helper()
	before := s.Stats().StaleReplies
	s.Eventually("a stale reply", func() bool {
		c.ExpectPipeline(read, want)
		return s.Stats().StaleReplies > before
	})
}

func TestAStallAffectsOnlyReadsThatHaveAStaleReply(t *testing.T) {
	t.Parallel()
	eachTopology(t, func(t *testing.T, server *redistest.Server) {
		s := start(t, server.Addr)
		reader, early, late, queuing, subscriber, blocked := s.Dial(), s.Dial(), s.Dial(), s.Dial(), s.Dial(), s.Dial()
		reader.ExpectPipeline("SET feed:1 v", rig.OK, "SET feed:cold c", rig.OK, "SET plain p", rig.OK, "CLIENT SETNAME reader", rig.OK)
		s.Heat(reader, "GET", "feed:1")
		s.Heat(reader, "MGET", "feed:1", "feed:none")
		s.JoinLane(early)
		s.JoinLane(late)
		queuing.ExpectPipeline("PING", "+PONG", "WATCH q", rig.OK, "MULTI", rig.OK, "INCR q", "+QUEUED")
		subscriber.ExpectPipeline("SUBSCRIBE news", "*3")
		blocked.Send("BLPOP", "jobs", "0")

		server.Freeze()
		early.Send("INCR", "early")
		awaitStale(s, reader, "GET feed:1", rig.Bulk("v"))
		awaitStale(s, reader, "MGET feed:1 feed:none", "*2\r\n"+rig.Bulk("v"))
		newcomer := s.Dial()
		newcomer.Send("INCR", "newcomer")
		late.SendRaw("GET plain\r\nGET feed:cold\r\nINCR late\r\nGET feed:1\r\nPING\r\n")
		queuing.Send("EXEC")
		for range 20 { // the others' commands are in by the end of these
			reader.ExpectPipeline("GET feed:1", rig.Bulk("v"))
		}

		server.Thaw()
		early.ExpectNext(":1")
		newcomer.ExpectNext(":1")
		late.ExpectNext(rig.Bulk("p"), rig.Bulk("c"), ":1", rig.Bulk("v"), "+PONG")
		queuing.ExpectNext("*1\r\n:1")
		reader.ExpectPipeline("CLIENT GETNAME", rig.Bulk("reader"), "PUBLISH news n", ":1", "LPUSH jobs j", ":1", "SET feed:1 w", rig.OK, "GET feed:1", rig.Bulk("w"))
		subscriber.ExpectNext(redistest.Encode("message", "news", "n"))
		blocked.ExpectNext(redistest.Encode("jobs", "j"))
		if stats := s.Stats(); stats.OutageErrors > 0 {
			t.Errorf("got %+v", stats)
		}
	})
}

// Redis refuses a stranger's PING before it looks at the pause.
func TestAPauseIsNoticedBehindAPassword(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--requirepass", "pw")
	s := start(t, server.Addr)
	c := s.Dial()
	c.ExpectPipeline("AUTH pw", rig.OK, "SET feed:1 v", rig.OK)
	s.Heat(c, "GET", "feed:1")
	server.Do("CLIENT", "PAUSE", "60000")
	awaitStale(s, c, "GET feed:1", rig.Bulk("v"))
}

func TestAReadDoesNotWaitBehindAnotherClientsPausedWrite(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := start(t, server.Addr)
	writer := s.Dial()
	s.JoinLane(writer)
	server.Do("CLIENT", "PAUSE", "60000", "WRITE")
	writer.Send("INCR", "n")
	// Those that come before the lane is seen to stall wait on it, with or without the rule.
	s.Eventually("a read is answered", func() bool {
		c := s.Dial()
		defer c.Close()
		c.Timeout = maxAge
		reply, _ := c.TryDo("GET", "plain")
		return reply == "$-1\r\n" && strings.Contains(server.Do("INFO", "clients"), "blocked_clients:1")
	})
}

func TestAStalledNodeGivesStaleRepliesInOrderWithThoseOfOthers(t *testing.T) {
	t.Parallel()
	cluster := rig.Cluster(t, 2, 0).Cluster
	home, stalled := cluster.Servers[0], cluster.Servers[1]
	s := start(t, cluster.Addr)
	hot, other := cluster.KeyOn(stalled, "feed:"), cluster.KeyOn(home, "other")
	c := s.Dial()
	c.ExpectPipeline("SET "+hot+" v", rig.OK)
	s.Heat(c, "GET", hot)
	stalled.Freeze()
	awaitStale(s, c, "GET "+hot, rig.Bulk("v"))
	for _, n := range []string{":1", ":2", ":3"} { // on the client's own connection, and then on a lane
		c.ExpectPipeline("INCR "+other, n, "GET "+hot, rig.Bulk("v"), "EXISTS "+other, ":1")
	}
}

func TestAReplyThatAgedBeforeAStallIsGivenAtItsStart(t *testing.T) {
	t.Parallel()
	eachTopology(t, func(t *testing.T, server *redistest.Server) {
		s := start(t, server.Addr)
		c := s.Dial()
		c.ExpectPipeline("SET feed:1 v", rig.OK)
		s.Heat(c, "GET", "feed:1")
		time.Sleep(maxAge)
		server.Freeze()
		c.ExpectPipeline("GET feed:1", rig.Bulk("v"))
	})
}

func TestHitsCostNoProbe(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := start(t, server.Addr, "--max-age", "1h")
	c := s.Dial()
	c.ExpectPipeline("SET feed:1 v EX 60", rig.OK)
	s.Heat(c, "GET", "feed:1")
	began, before := time.Now(), server.Calls("ping")
	for range 200 {
		c.ExpectPipeline("GET feed:1", rig.Bulk("v"))
	}
	if pings := server.Calls("ping") - before; pings > 5+int(4*time.Since(began).Seconds()) {
		t.Errorf("Redis got %d PINGs", pings)
	}
}

func TestClientsHaveTheirSettingsBackAfterACrash(t *testing.T) {
	t.Parallel()
	eachTopology(t, func(t *testing.T, server *redistest.Server) {
		s := start(t, server.Addr)
		type client struct {
			*redistest.Conn
			wants []string // in CLIENT INFO
		}
		var clients []client
		add := func(setup string, wants ...string) {
			c := s.Dial()
			for command := range strings.SplitSeq(setup+",PING", ",") {
				c.Do(strings.Fields(command)...)
			}
			s.JoinLane(c)
			if info := c.Do("CLIENT", "INFO"); strings.Contains(info, wants[0]) { // this server has the setting
				clients = append(clients, client{c, wants})
			}
		}
		add("CLIENT SETNAME first,CLIENT SETNAME second,CLIENT SETNAME né", " name=second ")
		add("CLIENT SETNAME first,HELLO 2 SETNAME second,HELLO 3", " name=second ", "txt:")
		add("HELLO 3 SETNAME first,CLIENT SETNAME second", " name=second ")
		add("MULTI,CLIENT SETNAME queued,EXEC,MULTI,CLIENT SETNAME dropped,DISCARD,MULTI,EXEC", " name=queued ")
		add("CLIENT SETNAME gone,RESET", " name= ")
		add("CLIENT NO-EVICT on", " flags=e ")
		add("CLIENT SETINFO LIB-NAME old,CLIENT SETINFO lib-name lib,CLIENT SETINFO LIB-VER 1.2,RESET", " lib-name=lib ", " lib-ver=1.2")
		if len(clients) < 4 {
			t.Fatalf("only %d clients got their settings", len(clients))
		}

		server.Stop()
		awaitOutage(s)
		server.Restart()
		for _, c := range clients {
			c.Await("CLIENT ID", ":")
			info := c.Do("CLIENT", "INFO")
			for _, want := range c.wants {
				if !strings.Contains(info, want) {
					t.Errorf("%q lacks %q", info, want)
				}
			}
		}
	})
}
