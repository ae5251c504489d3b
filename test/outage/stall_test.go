package outage

import (
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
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

func (r *rig) expectNext(c *redistest.Conn, wants ...string) {
	r.t.Helper()
	for _, want := range wants {
		if got := c.Read(); !strings.HasPrefix(got, want) {
			r.t.Fatalf("got %q, want %q", got, want)
		}
	}
}

// awaitStale repeats a read, which must always give want, until a stale reply has been given.
func (r *rig) awaitStale(c *redistest.Conn, read, want string) {
	r.t.Helper()
	before := r.Stats().StaleReplies
	redistest.Eventually(r.t, "a stale reply", func() bool {
		r.expect(c, read, want)
		return r.Stats().StaleReplies > before
	})
}

func TestAStallAffectsOnlyReadsThatHaveAStaleReply(t *testing.T) {
	t.Parallel()
	eachTopology(t, func(t *testing.T, server *redistest.Server) {
		r := start(t, server.Addr)
		reader, early, late, queuing, subscriber, blocked := r.Dial(), r.Dial(), r.Dial(), r.Dial(), r.Dial(), r.Dial()
		r.expect(reader, "SET feed:1 v", ok, "SET feed:cold c", ok, "SET plain p", ok, "CLIENT SETNAME reader", ok)
		r.Heat(reader, "GET", "feed:1")
		r.Heat(reader, "MGET", "feed:1", "feed:none")
		r.JoinLane(early)
		r.JoinLane(late)
		r.expect(queuing, "PING", "+PONG", "WATCH q", ok, "MULTI", ok, "INCR q", "+QUEUED")
		r.expect(subscriber, "SUBSCRIBE news", "*3")
		blocked.Send("BLPOP", "jobs", "0")

		server.Freeze()
		early.Send("INCR", "early")
		r.awaitStale(reader, "GET feed:1", bulk("v"))
		r.awaitStale(reader, "MGET feed:1 feed:none", "*2\r\n"+bulk("v"))
		newcomer := r.Dial()
		newcomer.Send("INCR", "newcomer")
		late.SendRaw("GET plain\r\nGET feed:cold\r\nINCR late\r\nGET feed:1\r\nPING\r\n")
		queuing.Send("EXEC")
		for range 20 { // the others' commands are in by the end of these
			r.expect(reader, "GET feed:1", bulk("v"))
		}

		server.Thaw()
		r.expectNext(early, ":1")
		r.expectNext(newcomer, ":1")
		r.expectNext(late, bulk("p"), bulk("c"), ":1", bulk("v"), "+PONG")
		r.expectNext(queuing, "*1\r\n:1")
		r.expect(reader, "CLIENT GETNAME", bulk("reader"), "PUBLISH news n", ":1", "LPUSH jobs j", ":1", "SET feed:1 w", ok, "GET feed:1", bulk("w"))
		r.expectNext(subscriber, redistest.Encode("message", "news", "n"))
		r.expectNext(blocked, redistest.Encode("jobs", "j"))
		if stats := r.Stats(); stats.OutageErrors > 0 {
			t.Errorf("got %+v", stats)
		}
	})
}

// Redis refuses a stranger's PING before it looks at the pause.
func TestAPauseIsNoticedBehindAPassword(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--requirepass", "pw")
	r := start(t, server.Addr)
	c := r.Dial()
	r.expect(c, "AUTH pw", ok, "SET feed:1 v", ok)
	r.Heat(c, "GET", "feed:1")
	server.Do("CLIENT", "PAUSE", "60000")
	r.awaitStale(c, "GET feed:1", bulk("v"))
}

func TestAReadDoesNotWaitBehindAnotherClientsPausedWrite(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := start(t, server.Addr)
	writer := r.Dial()
	r.JoinLane(writer)
	server.Do("CLIENT", "PAUSE", "60000", "WRITE")
	writer.Send("INCR", "n")
	// Those that come before the lane is seen to stall wait on it, with or without the rule.
	redistest.Eventually(t, "a read is answered", func() bool {
		c := r.Dial()
		defer c.Close()
		c.Timeout = maxAge
		reply, _ := c.TryDo("GET", "plain")
		return reply == "$-1\r\n" && strings.Contains(server.Do("INFO", "clients"), "blocked_clients:1")
	})
}

func TestAStalledNodeGivesStaleRepliesInOrderWithThoseOfOthers(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, 0, "--cluster-node-timeout", "60000")
	home, stalled := cluster.Servers[0], cluster.Servers[1]
	r := start(t, cluster.Addr)
	hot, other := cluster.KeyOn(stalled, "feed:"), cluster.KeyOn(home, "other")
	c := r.Dial()
	r.expect(c, "SET "+hot+" v", ok)
	r.Heat(c, "GET", hot)
	stalled.Freeze()
	r.awaitStale(c, "GET "+hot, bulk("v"))
	for _, n := range []string{":1", ":2", ":3"} { // on the client's own connection, and then on a lane
		r.expect(c, "INCR "+other, n, "GET "+hot, bulk("v"), "EXISTS "+other, ":1")
	}
}

func TestAReplyThatAgedBeforeAStallIsGivenAtItsStart(t *testing.T) {
	t.Parallel()
	eachTopology(t, func(t *testing.T, server *redistest.Server) {
		r := start(t, server.Addr)
		c := r.Dial()
		r.expect(c, "SET feed:1 v", ok)
		r.Heat(c, "GET", "feed:1")
		time.Sleep(maxAge)
		server.Freeze()
		r.expect(c, "GET feed:1", bulk("v"))
	})
}

func TestHitsCostNoProbe(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := start(t, server.Addr, "--max-age", "1h")
	c := r.Dial()
	r.expect(c, "SET feed:1 v EX 60", ok)
	r.Heat(c, "GET", "feed:1")
	began, before := time.Now(), server.Calls("ping")
	for range 200 {
		r.expect(c, "GET feed:1", bulk("v"))
	}
	if pings := server.Calls("ping") - before; pings > 5+int(4*time.Since(began).Seconds()) {
		t.Errorf("Redis got %d PINGs", pings)
	}
}

func TestClientsHaveTheirSettingsBackAfterACrash(t *testing.T) {
	t.Parallel()
	eachTopology(t, func(t *testing.T, server *redistest.Server) {
		r := start(t, server.Addr)
		type client struct {
			*redistest.Conn
			wants []string // in CLIENT INFO
		}
		var clients []client
		add := func(setup string, wants ...string) {
			c := r.Dial()
			for command := range strings.SplitSeq(setup+",PING", ",") {
				c.Do(strings.Fields(command)...)
			}
			r.JoinLane(c)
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
		r.awaitOutage()
		server.Restart()
		for _, c := range clients {
			r.await(c.Conn, "CLIENT ID", ":")
			info := c.Do("CLIENT", "INFO")
			for _, want := range c.wants {
				if !strings.Contains(info, want) {
					t.Errorf("%q lacks %q", info, want)
				}
			}
		}
	})
}
