// Package outage tests stale_on_error and the circuit breaker, on real servers
// that are killed, frozen or cut off.
package outage

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"heatsink/internal/control/admin"
	"heatsink/internal/control/events"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	ok          = "+OK\r\n"
	unreachable = "-ERR heatsink cannot reach Redis"
	maxAge      = 200 * time.Millisecond
)

type rig struct {
	*sidecartest.Sidecar
	t *testing.T
}

func start(t *testing.T, upstream string, more ...string) *rig {
	t.Helper()
	config := sidecartest.ConfigFile(t, `rules: [{match: "brief:*", stale_on_error: 1s}, {match: "feed:*", stale_on_error: 1h}]`)
	flags := []string{"--config", config, "--threshold", "5", "--hold", "1h", "--max-age", maxAge.String(), "--connect-timeout", "4s"}
	return &rig{sidecartest.Start(t, upstream, append(flags, more...)...), t}
}

// expect sends commands as one pipeline. They alternate with how each reply starts.
func (r *rig) expect(c *redistest.Conn, commandsAndReplies ...string) {
	r.t.Helper()
	var raw string
	for i := 0; i < len(commandsAndReplies); i += 2 {
		raw += redistest.Encode(strings.Fields(commandsAndReplies[i])...)
	}
	c.SendRaw(raw)
	for i := 0; i < len(commandsAndReplies); i += 2 {
		if got, want := c.Read(), commandsAndReplies[i+1]; !strings.HasPrefix(got, want) {
			r.t.Fatalf("%s: got %q, want %q", commandsAndReplies[i], got, want)
		}
	}
}

func (r *rig) await(c *redistest.Conn, command, want string) {
	r.t.Helper()
	redistest.Eventually(r.t, command+" gives "+want, func() bool { return strings.HasPrefix(c.Do(strings.Fields(command)...), want) })
}

func (r *rig) awaitOutage() {
	r.t.Helper()
	redistest.Eventually(r.t, "the breaker opens", func() bool { return r.Stats().Outages > 0 })
}

var bulk = redistest.Bulk

func TestClientsOutlastACrashAndGoOnAfterIt(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--requirepass", "pw")
	r := start(t, server.Addr)
	c, other := r.Dial(), r.Dial()
	r.expect(other, "AUTH pw", ok, "GET feed:1", "$-1")
	r.expect(c, "HELLO 3 AUTH default pw", "%", "SELECT 2", ok, "SET feed:1 v", ok, "HSET feed:2 f v", ":1", "SET plain v", ok)
	for _, read := range []string{"GET feed:1", "HGETALL feed:2", "MGET feed:1 feed:none", "GET plain"} {
		r.Heat(c, strings.Fields(read)...)
	}

	server.Stop()
	r.awaitOutage()
	time.Sleep(maxAge)
	r.expect(c, "SET feed:1 w", unreachable, "GET feed:1", bulk("v"), "HGETALL feed:2", "%1", "MGET feed:1 feed:none", "*2\r\n"+bulk("v")+"_",
		"GET plain", unreachable, "GET feed:cold", unreachable, "PING", unreachable, "BLPOP q 0", unreachable,
		"MULTI", unreachable, "GET feed:1", unreachable, "EXEC", unreachable, "GET feed:1", bulk("v"))
	r.expect(other, "GET feed:1", unreachable, "QUIT", ok)
	other.ExpectClosed()
	if reply, _ := r.Dial().TryRead(); !strings.HasPrefix(reply, unreachable) {
		t.Errorf("a new client got %q", reply)
	}

	server.Restart()
	r.await(c, "SET feed:1 new", ok)
	r.expect(c, "GET feed:1", bulk("new"), "GET feed:none", "_", "MULTI", ok, "GET feed:1", "+QUEUED", "EXEC", "*1\r\n"+bulk("new"))
	if stats := r.Stats(); stats.StaleReplies != 4 || stats.OutageErrors < 9 {
		t.Errorf("got %+v", stats)
	}
	redistest.Eventually(t, "an event tells of the outage's end", func() bool {
		log, _ := r.Events().After(0)
		return slices.ContainsFunc(log, func(e events.Event) bool { return e.Kind == "outage" && strings.HasPrefix(e.Detail, "over") })
	})
}

func TestAStaleReplyEndsWithItsRuleItsTTLOrAWrite(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := start(t, server.Addr)
	c := r.Dial()
	r.expect(c, "MSET brief:1 v feed:written v feed:kept v", ok)
	r.Heat(c, "GET", "brief:1")
	r.Heat(c, "GET", "feed:written")
	r.Heat(c, "GET", "feed:kept")
	r.expect(c, "SET feed:written w", ok, "SET feed:expiring v PX 3000", ok)
	expiry := time.Now().Add(3001 * time.Millisecond) // Redis keeps a key through its last millisecond
	r.Heat(c, "GET", "feed:expiring")

	server.Stop()
	r.awaitOutage()
	r.expect(c, "GET feed:written", unreachable)
	time.Sleep(max(time.Until(expiry), time.Second+maxAge))
	r.expect(c, "GET brief:1", unreachable, "GET feed:expiring", unreachable, "GET feed:kept", bulk("v"))
}

func TestARevokedRightLeavesNoStaleReply(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := start(t, server.Addr)
	c := r.Dial()
	r.expect(c, "ACL SETUSER app on >pw ~* +@all", ok, "AUTH app pw", ok, "SET feed:1 v", ok)
	r.Heat(c, "GET", "feed:1")
	server.Do("ACL", "SETUSER", "app", "resetkeys")
	redistest.Eventually(t, "a fill is refused", func() bool {
		return strings.HasPrefix(c.Do("GET", "feed:1"), "-NOPERM") && strings.Contains(r.Keys()[0].Reason, "error")
	})
	server.Stop()
	r.awaitOutage()
	r.expect(c, "GET feed:1", unreachable)
}

// readers repeat a pipeline of two reads, of which the second is hot. None may be
// disconnected, and the hot read may never fail.
func (r *rig) readers(first, hot string) (await func()) {
	var rounds [8]atomic.Int64
	var stop atomic.Bool
	var running sync.WaitGroup
	var conns [len(rounds)]*redistest.Conn
	for i := range conns {
		conns[i] = r.Dial()
	}
	r.t.Cleanup(func() { // before the connections are closed
		stop.Store(true)
		running.Wait()
	})
	for i, c := range conns {
		r.expect(c, "GET "+hot, bulk("v"))
		running.Go(func() {
			for !stop.Load() {
				_ = c.TrySendRaw(redistest.Encode("GET", first) + redistest.Encode("GET", hot))
				_, _ = c.TryRead()
				if reply, err := c.TryRead(); reply != bulk("v") {
					r.t.Errorf("the hot read got %q, %v", reply, err)
					return
				}
				rounds[i].Add(1)
				time.Sleep(time.Millisecond)
			}
		})
	}
	return func() {
		r.t.Helper()
		for i := range rounds {
			target := rounds[i].Load() + 20
			redistest.Eventually(r.t, "each reader goes on", func() bool { return rounds[i].Load() >= target || r.t.Failed() })
		}
	}
}

func TestBusyReadersMissNoHotReplyAsRedisGoes(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*redistest.Server){"killed": (*redistest.Server).Stop, "frozen": (*redistest.Server).Freeze} {
		play := func(t *testing.T, upstream string, owner *redistest.Server) {
			r := start(t, upstream)
			c := r.Dial()
			r.expect(c, "SET feed:{1} v", ok)
			r.Heat(c, "GET", "feed:{1}")
			first := "cold:{1}"
			if name == "frozen" { // that would wait, and so would all behind it
				first = "feed:{1}"
			}
			await := r.readers(first, "feed:{1}")
			await()
			fail(owner)
			r.awaitOutage()
			time.Sleep(maxAge)
			await()
			if name == "killed" {
				r.expect(c, "SET feed:{1} w", unreachable, "GET feed:{1}", bulk("v"))
			}
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			play(t, server.Addr, server)
		})
		t.Run(name+" in a cluster", func(t *testing.T) {
			t.Parallel()
			cluster := redistest.StartCluster(t, 3, 0)
			play(t, cluster.Addr, cluster.Owner("feed:{1}"))
		})
	}
}

func TestAWriteOfUnknownOutcomeOrLostStateStillDisconnects(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	relay := redistest.StartRelay(t, server.Addr)
	r := start(t, relay.Addr)
	writer, watcher, subscriber, halfway := r.Dial(), r.Dial(), r.Dial(), r.Dial()
	r.JoinLane(halfway)
	r.JoinLane(writer)
	r.expect(watcher, "GET k", "$-1", "WATCH k", ok)
	r.expect(subscriber, "GET k", "$-1", "SUBSCRIBE c", "*3")
	relay.Hold("heatsink-lane", redistest.ToClient)
	writer.Send("INCR", "n")
	redistest.Eventually(t, "the reply is held", func() bool { return relay.Held("heatsink-lane") > 0 })
	server.Stop()
	relay.Cut(redistest.All)
	r.awaitOutage()
	for _, c := range []*redistest.Conn{writer, watcher, subscriber} {
		c.ExpectClosed()
	}

	r.expect(halfway, "MULTI", unreachable)
	server.Restart()
	redistest.Eventually(t, "the rest of a refused transaction ends its client", func() bool {
		_, err := halfway.TryDo("SET", "k", "v")
		return err != nil
	})
	if got := server.Do("EXISTS", "k"); got != ":0\r\n" {
		t.Error("it ran without its MULTI")
	}
}

func TestAClientThatRedisClosesOnPurposeIsClosed(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := start(t, server.Addr)
	c := r.Dial()
	r.JoinLane(c)
	server.Do("CLIENT", "KILL", "ID", strings.Trim(c.Do("CLIENT", "ID"), ":\r\n"))
	c.ExpectClosed()
}

func TestWhileRedisIsDownNoClientDialsAndAfterwardsRedisDecides(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	relay := redistest.StartRelay(t, server.Addr)
	r := start(t, relay.Addr)
	c := r.Dial()
	r.JoinLane(c)
	server.Stop()
	r.await(c, "PING", unreachable)
	redistest.Eventually(t, "Redis counts as down", func() bool {
		reply, _ := r.Dial().TryRead()
		return strings.HasSuffix(reply, "does not answer\r\n")
	})
	heal := relay.BlackHole(redistest.All) // silence does not end that
	server.Restart()
	before := relay.Open(redistest.All)
	for range 100 {
		if reply, _ := r.Dial().TryRead(); !strings.HasPrefix(reply, unreachable) {
			t.Fatalf("a new client got %q", reply)
		}
	}
	if dialled := relay.Open(redistest.All) - before; dialled > 50 {
		t.Errorf("%d connections were opened", dialled)
	}

	relay.Cut(redistest.All)
	server.Do("CONFIG", "SET", "requirepass", "pw")
	heal()
	r.await(c, "GET k", "-NOAUTH")
}

func TestObserveModeEndsClientsAsRedisWould(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := start(t, server.Addr)
	c := r.Dial()
	r.JoinLane(c)
	server.Stop()
	r.awaitOutage()
	if err := r.SetMode(t.Context(), admin.ModeObserve); err != nil {
		t.Fatal(err)
	}
	c.ExpectClosed()
}

func TestABusyRedisGivesStaleRepliesAndCanBeFreed(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--lua-time-limit", "10")
	r := start(t, server.Addr)
	c := r.Dial()
	r.expect(c, "SET feed:1 v", ok)
	r.Heat(c, "GET", "feed:1")
	redistest.Dial(t, server.Addr).SendRaw(redistest.Encode("EVAL", "while true do end", "0"))
	r.await(c, "GET other", "-BUSY")
	redistest.Eventually(t, "stale replies have been given for several probes", func() bool {
		r.expect(c, "GET feed:1", bulk("v"))
		time.Sleep(10 * time.Millisecond)
		return r.Stats().StaleReplies > 60
	})
	r.expect(c, "SCRIPT KILL", ok)
}

func TestAnOutageIsNotCalledOverWhenItsBreakerIsStopped(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := start(t, server.Addr)
	r.JoinLane(r.Dial())
	server.Stop()
	r.awaitOutage()
	if err := r.SetMode(t.Context(), admin.ModeObserve); err != nil {
		t.Fatal(err)
	}
	redistest.Eventually(t, "an event says that stale replies have ended", func() bool {
		log, _ := r.Events().After(0)
		return slices.ContainsFunc(log, func(e events.Event) bool { return e.Kind == "outage" && strings.HasPrefix(e.Detail, "no longer") })
	})
}
