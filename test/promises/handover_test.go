package promises

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

// handOver is a way in which one worker lets another go on.
type handOver struct {
	name  string
	setup []string // at the taker, beforehand
	give  string   // directly in Redis, after the write
	take  []string // at the taker; each has one reply
	push  bool     // the taker then gets one more
}

func handOvers() []handOver {
	take := func(commands ...string) []string { return commands }
	return []handOver{
		{name: "SET NX", take: take("SET lock 1 NX PX 100000")},
		{name: "SET GET", take: take("SET lock 1 GET")},
		{name: "streamed SET NX", take: take("SET lock " + strings.Repeat("x", 2<<20) + " NX")},
		{name: "SETNX", take: take("SETNX lock 1")},
		{name: "MSETNX", take: take("MSETNX lock 1")},
		{name: "HSETNX", take: take("HSETNX lock f 1")},
		{name: "GETSET", take: take("GETSET lock 1")},
		{name: "GETDEL", give: "SET job 1", take: take("GETDEL job")},
		{name: "RPOP", give: "LPUSH job 1", take: take("RPOP job")},
		{name: "BRPOP", give: "LPUSH job 1", take: take("BRPOP job 0")},
		{name: "LMOVE", give: "LPUSH job 1", take: take("LMOVE job taken LEFT LEFT")},
		{name: "SPOP", give: "SADD job 1", take: take("SPOP job")},
		{name: "ZPOPMIN", give: "ZADD job 1 a", take: take("ZPOPMIN job")},
		{name: "ZREM", give: "ZADD job 1 a", take: take("ZREM job a")},
		{name: "XREAD", give: "XADD job * f v", take: take("XREAD STREAMS job 0")},
		{
			name: "XREADGROUP", setup: take("XGROUP CREATE job g $ MKSTREAM"),
			give: "XADD job * f v", take: take("XREADGROUP GROUP g c BLOCK 0 STREAMS job >"),
		},
		{name: "message", setup: take("SUBSCRIBE news"), give: "PUBLISH news 1", push: true},
		{name: "message to a pattern", setup: take("PSUBSCRIBE n*"), give: "PUBLISH news 1", push: true},
		{name: "message after a transaction's SUBSCRIBE", setup: take("MULTI", "SUBSCRIBE news", "EXEC"), give: "PUBLISH news 1", push: true},
		{name: "subscribing", take: take("SUBSCRIBE news")},
		{name: "script", take: take(eval("return redis.call('set',KEYS[1],1,'nx')", "1 lock"))},
		{name: "transaction", take: take("MULTI", "INCR lock", "EXEC")},
		{name: "unknown command", take: take("LOCK.TAKE lock")},
		{name: "with replies off", take: take("CLIENT REPLY SKIP\x00SETNX lock 1\x00PING")},
	}
}

// 1. A worker writes a cached key directly, and the relay holds the invalidation back.
// 2. It hands over to a client of the sidecar.
// 3. Another connection of that sidecar reads the key.
func TestReadAfterAHandOverDoesNotPassAHeldInvalidation(t *testing.T) {
	t.Parallel()
	for _, hello := range []string{"HELLO 2", "HELLO 3"} {
		for _, h := range handOvers() {
			t.Run(hello+" "+h.name, func(t *testing.T) {
				t.Parallel()
				r := start(t)
				reader, taker := r.client(hello, "SET k old"), r.client(hello)
				r.run(taker, h.setup...)
				r.heat(reader, "GET k")
				r.heat(reader, "MGET k other")
				defer r.deafen()()
				r.run(r.direct, "SET k new")
				r.awaitHeld(listener)
				r.expect(reader, "GET k", bulk("old"))

				if h.give != "" {
					r.run(r.direct, h.give)
				}
				for _, commands := range h.take {
					send(taker, strings.Split(commands, "\x00")...)
					taker.Read()
				}
				if h.push {
					taker.Read()
				}
				r.expect(reader, "GET k", bulk("new"))
				r.expect(reader, "MGET k other", "*2\r\n"+bulk("new"))
			})
		}
	}
}

func TestReadPipelinedBehindAHandOverDoesNotPassAHeldInvalidation(t *testing.T) {
	t.Parallel()
	for name, rule := range map[string]string{"no rule": `{match: "none"}`, "under a rule": `{match: "*", rate_limit: 1000000}`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startWithRule(t, rule)
			c := r.client("SET k old")
			r.heat(c, "GET k")
			defer r.deafen()()
			r.run(r.direct, "SET k new")
			send(c, "SET lock 1 NX", "GET k")
			r.expectNext(c, ok, bulk("new"))
		})
	}
}

// The invalidation is held until the barrier is behind it, and both then arrive.
func TestReadThatWaitsForABarrierSeesTheInvalidationBeforeIt(t *testing.T) {
	t.Parallel()
	r := start(t)
	c := r.client("SET k old")
	r.heat(c, "GET k")
	release := r.deafen()
	r.run(r.direct, "SET k new")
	r.run(c, "SETNX lock 1")
	send(c, "GET k")
	r.eventually("the barrier", func() bool { return r.Traffic().Barriers == 1 })
	release()
	r.expectNext(c, bulk("new"))
}

// The lock is held on its way to Redis. A rule that reads by itself must not overtake it.
func TestLoadedReadWaitsForTheHandOverBeforeIt(t *testing.T) {
	t.Parallel()
	db := new(origintest.Servers).Database(t, origintest.SQLite)
	r := start(t, "--config", sidecartest.ConfigFile(t, fmt.Sprintf(`
origins: {shop: {url: %q}}
rules: [{match: "k:<id>", load: {origin: shop, query: "SELECT ?", args: [id]}}]`, db.URL)))
	c := r.client("SET k:1 old")
	r.run(r.direct, "MONITOR")
	send(c, append([]string{"SET lock 1 NX"}, repeated(50, "GET k:1")...)...)
	if first := r.direct.Read(); !strings.Contains(first, `"SET" "lock"`) {
		t.Errorf("Redis first ran %q", first)
	}
}

func TestAHitIsWorthItsOwnBarrierIfLargeOrRateLimited(t *testing.T) {
	t.Parallel()
	r := startWithRule(t, `{match: "limited", rate_limit: 1000000}`)
	c := r.client("SET limited v", "SET large "+strings.Repeat("v", 100<<10))
	for _, key := range []string{"limited", "large"} {
		r.eventually("a hit on "+key, func() bool {
			r.run(c, "GETSET lock 1")
			_, hit := r.Hit(c, "GET", key)
			return hit
		})
	}
}

func TestWhatHandsNothingOverLeavesHitsAlone(t *testing.T) {
	t.Parallel()
	r := start(t, "--trust-script-keys")
	c := r.client("SET k v", "SET lock taken")
	r.heat(c, "GET k")
	defer r.deafen()()
	for _, command := range []string{
		"SET a 1 EX 100", "INCR n", "LPUSH q 1", "PUBLISH news 1", "SET lock 1 NX", "SETNX lock 1",
		"RPOP empty", "BRPOP empty 0.01", "ZPOPMIN empty", "XREAD STREAMS empty 0", eval("return 1", "0"),
	} {
		r.run(c, command)
		if _, hit := r.Hit(c, "GET", "k"); !hit || r.Traffic().Barriers > 0 {
			t.Fatalf("after %s: a hit is %t, with %d barriers", command, hit, r.Traffic().Barriers)
		}
	}
}

func TestReadsAfterAHandOverShareOneBarrier(t *testing.T) {
	t.Parallel()
	r := start(t)
	readers := r.clients(8, "MSET a 1 b 2")
	r.heat(readers[0], "GET a")
	r.heat(readers[0], "GET b")
	r.repeatUntil("all to be hits", func() bool { // on a busy machine, a barrier can be late
		before := r.Traffic()
		r.run(readers[0], "GETSET lock 1")
		for _, c := range readers {
			send(c, "GET a", "GET b")
		}
		for _, c := range readers {
			r.expectNext(c, bulk("1"), bulk("2"))
		}
		after := r.Traffic()
		return after.Barriers == before.Barriers+1 && after.Cache == before.Cache+2*uint64(len(readers))
	})
}

func TestUserWhoMayNotTouchStillHasBarriers(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.run(r.direct, "SET k v", "ACL SETUSER ann on >secret ~* +get +getset +pttl +client")
	c := r.client("AUTH ann secret")
	r.heat(c, "GET k")
	for range 3 {
		r.eventually("a hit after a hand-over", func() bool {
			r.run(c, "GETSET lock 1")
			_, hit := r.Hit(c, "GET", "k")
			return hit
		})
	}
	if warned := r.Logs.FilterMessageSnippet("not told of hits").Len(); warned != 1 {
		t.Errorf("%d warnings", warned)
	}
}

// commandsRun is Redis's own count. Asking for it adds one.
func (r *rig) commandsRun() int {
	r.t.Helper()
	_, rest, _ := strings.Cut(do(r.direct, "INFO stats"), "total_commands_processed:")
	digits, _, _ := strings.Cut(rest, "\r\n")
	return r.number(digits)
}

// alternate returns how many commands Redis ran beyond the client's own.
func (r *rig) alternate(c *redistest.Conn, pipelined bool) (added int) {
	r.t.Helper()
	const rounds = 1000
	script, before := eval("return 1", "0"), r.commandsRun()+1
	for range rounds {
		if pipelined {
			send(c, script, "GET k")
			r.expectNext(c, integer(1), bulk("v"))
		} else {
			r.run(c, script)
			r.expect(c, "GET k", bulk("v"))
		}
	}
	run := r.commandsRun() - before
	r.t.Logf("Redis ran %d commands for %d", run, 2*rounds)
	return run - 2*rounds
}

func TestAlternatingAScriptAndAHotReadCostsRedisNoMore(t *testing.T) {
	t.Parallel()
	for name, setup := range map[string]string{"tracking": "PING", "tracking refused": "ACL SETUSER default -client"} {
		forEachDepth(t, func(t *testing.T, depth int) {
			r := start(t, "--max-age", "20ms")
			r.run(r.direct, setup, "SET k v")
			if r.alternate(r.client(), depth > 1) > 0 {
				t.Error("too many with " + name)
			}
			r.awaitReason("k", "hand-overs")
		})
	}
	t.Run("cached beforehand", func(t *testing.T) {
		t.Parallel()
		r := start(t)
		c := r.client("SET k v")
		r.heat(c, "GET k")
		// The first attempt can have a report of those hits, and any a late barrier.
		r.repeatUntil("a run that adds nothing", func() bool { return r.alternate(c, false) <= 0 })
		if hits := r.Traffic().Cache; hits < 1000 {
			t.Errorf("%d hits", hits)
		}
	})
}

// The node that had the slot announces nothing when the key is created on another.
func TestReadAfterAHandOverFindsAKeyCreatedWhereItsSlotHasMoved(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, 0)
	r := sidecarOn(t, cluster.Servers[0].Addr, "--max-age", "1h")
	from, to := cluster.Servers[0], cluster.Servers[1]
	stays, moves := cluster.KeyOn(from, "stays"), cluster.KeyOn(from, "moves")
	c := r.client("SET " + stays + " v")
	r.heat(c, "GET "+stays)
	r.heat(c, "GET "+moves)

	owner := strings.Fields(to.Do("CLUSTER", "MYID"))[1]
	for _, node := range []*redistest.Server{to, from} {
		node.Do("CLUSTER", "SETSLOT", fmt.Sprint(cluster.Slot(moves)), "NODE", owner)
	}
	if reply := to.Do("SET", moves, "new"); reply != ok {
		t.Fatal(reply)
	}
	r.run(c, "SETNX lock 1", "GET "+stays)
	r.expect(c, "GET "+moves, bulk("new"))
}
