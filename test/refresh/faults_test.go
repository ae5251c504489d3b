package refresh

import (
	"testing"

	"heatsink/internal/testutil/redistest"
)

func TestObserveModeChangesNothing(t *testing.T) {
	r := single(t)
	s := r.sidecar("extend:k", "early:k", "lease:k", "lease:other")
	c, waiter := s.Dial(), s.Dial()
	r.do("SET early:k v EX 60")
	await(t, c, "GET early:k", null)
	expect(t, c, "GET lease:k", null, "GET extend:k", null)
	send(waiter, "GET lease:k")
	s.awaitWaiters(1)

	s.observe()
	receive(t, waiter, null)
	before := s.stats()
	expect(t, c, "SET extend:k v EX 60", ok, "SET jitter:k v EX 60", ok)
	for command, want := range map[string]string{"GET extend:k": bulk("v"), "GET early:k": bulk("v"), "GET lease:other": null, "INCR rate:k": ":"} {
		always(t, c, command, want, times(5))
		always(t, waiter, command, want, times(5))
	}
	s.Stop()
	if s.stats() != before || r.pttl("extend:k") > minute || r.pttl("jitter:k") > minute {
		t.Errorf("got %+v, after %+v", s.stats(), before)
	}
}

func TestWithoutScriptsKeysBehaveAsInPlainRedis(t *testing.T) {
	r := single(t)
	r.do("ACL SETUSER default -@scripting")
	r.do("SET early:k v EX 60")
	r.do("SET extend:k v EX 60")
	s := r.sidecar("extend:k", "early:k", "lease:k")
	a, b := s.Dial(), s.Dial()
	expect(t, a, "GET lease:k", null)
	expect(t, b, "GET lease:k", null)
	s.awaitEvent("stampede-fallback", "lease:k", "NOPERM")
	for _, read := range []string{"GET early:k", "GET extend:k"} {
		failures := s.stats().FallbacksError
		always(t, a, read, bulk("v"), func() bool { return s.stats().FallbacksError > failures })
	}
	if got := s.Logs.FilterMessageSnippet("cannot do its work").Len(); got != 1 || r.pttl("extend:k") > minute {
		t.Errorf("%d warnings, and a PTTL of %d", got, r.pttl("extend:k"))
	}
}

func TestASidecarWithoutCredentialsUsesItsClients(t *testing.T) {
	r := single(t, "--requirepass", "pw")
	r.do("SET early:k v EX 60")
	s := r.sidecar("early:k", "lease:k")
	owner, waiter := s.Dial(), s.Dial()
	expect(t, owner, "GET lease:k", "-NOAUTH", "AUTH pw", ok, "GET lease:k", null)
	send(waiter, "AUTH pw", "GET lease:k")
	s.awaitWaiters(1)
	expect(t, owner, "SET lease:k v", ok)
	receive(t, waiter, ok, bulk("v"))
	await(t, owner, "GET early:k", null)
}

func TestAReadDoesNotWaitLongForSidecarsToAgree(t *testing.T) {
	r := single(t)
	r.do("ACL SETUSER own on >pw ~* +@all")
	relay := redistest.StartRelay(t, r.server.Addr)
	s := start(t, "redis://own:pw@"+relay.Addr, usualRules, "lease:k", "lease:first")
	c := s.Dial()
	expect(t, c, "GET lease:first", null)
	defer relay.Hold("own", redistest.ToClient)()
	expect(t, s.Dial(), "GET lease:k", null)
	s.awaitEvent("stampede-fallback", "lease:k", "no answer")
}

func TestALeaseLeavesStaleRepliesAsTheyAre(t *testing.T) {
	r := single(t)
	s := start(t, r.server.Addr, `rules: [{match: k, lease: 1s, max_age: 50ms, stale_on_error: 1h}]`, "k")
	c := s.Dial()
	r.do("SET k v")
	s.Heat(c, "GET", "k")
	r.server.Freeze()
	always(t, c, "GET k", bulk("v"), func() bool { return s.Stats().StaleReplies > 3 })
}

func TestDatabasesHaveLeasesOfTheirOwn(t *testing.T) {
	s := start(t, single(t).server.Addr, `rules: [{match: k, lease: 1m, threshold: 1}]`)
	a, b := s.Dial(), s.Dial()
	expect(t, b, "SELECT 3", ok)
	always(t, a, "GET k", null, func() bool { return s.stats().Leases == 1 })
	always(t, b, "GET k", null, func() bool { return s.stats().Leases == 2 })
}

func TestTheRulesFollowASlotThatMoves(t *testing.T) {
	r := threeNodes(t)
	s := r.sidecar("lease:{a}", "limited:{a}")
	owner, waiter := s.Dial(), s.Dial()
	expect(t, owner, "SET limited:{a} v EX 60", ok, "GET lease:{a}", null)
	r.awaitTTLOver("limited:{a}", minute)
	send(waiter, "GET lease:{a}")
	s.awaitWaiters(1)

	to := r.cluster.Servers[0] // the slot of "a" is on the last
	r.cluster.MoveSlot(r.cluster.Slot("a"), to)
	expect(t, owner, "SET lease:{a} v", ok)
	// A move that is slow lets the waiter go.
	if got := waiter.Read(); got != bulk("v") && s.stats().FallbacksError == 0 {
		t.Errorf("the waiter got %q", got)
	}
	if got := r.pttl("limited:{a}"); got > minute*3/2 {
		t.Errorf("the PTTL is %d", got)
	}

	expect(t, owner, "SET jitter:k v PX 4000000000000", ok)
	await(t, owner, "INCR rate:k", throttled)
	if got := r.pttl("jitter:k"); got <= 4e12 {
		t.Errorf("the PTTL is %d", got)
	}
}
