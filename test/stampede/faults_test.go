package stampede

import (
	"testing"

	"heatsink/internal/control/admin"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestObserveModeChangesNothing(t *testing.T) {
	r := single(t)
	s := r.sidecar("extend:k", "early:k", "lease:k", "lease:other")
	c, waiter := s.Dial(), s.Dial()
	r.Ask("SET early:k v EX 60")
	c.Await("GET early:k", rig.Null)
	c.Expect("GET lease:k", rig.Null, "GET extend:k", rig.Null)
	waiter.SendPipeline("GET lease:k")
	s.awaitWaiters(1)

	s.SwitchTo(admin.ModeObserve)
	waiter.ExpectNext(rig.Null)
	before := s.stats()
	c.Expect("SET extend:k v EX 60", rig.OK, "SET jitter:k v EX 60", rig.OK)
	for command, want := range map[string]string{"GET extend:k": rig.Bulk("v"), "GET early:k": rig.Bulk("v"), "GET lease:other": rig.Null, "INCR rate:k": ":"} {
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
	r.Ask("ACL SETUSER default -@scripting")
	r.Ask("SET early:k v EX 60")
	r.Ask("SET extend:k v EX 60")
	s := r.sidecar("extend:k", "early:k", "lease:k")
	a, b := s.Dial(), s.Dial()
	a.Expect("GET lease:k", rig.Null)
	b.Expect("GET lease:k", rig.Null)
	s.awaitEvent("stampede-fallback", "lease:k", "NOPERM")
	for _, read := range []string{"GET early:k", "GET extend:k"} {
		failures := s.stats().FallbacksError
		always(t, a, read, rig.Bulk("v"), func() bool { return s.stats().FallbacksError > failures })
	}
	if got := s.Logs.FilterMessageSnippet("cannot do its work").Len(); got != 1 || r.pttl("extend:k") > minute {
		t.Errorf("%d warnings, and a PTTL of %d", got, r.pttl("extend:k"))
	}
}

func TestASidecarWithoutCredentialsUsesItsClients(t *testing.T) {
	r := single(t, "--requirepass", "pw")
	r.Ask("SET early:k v EX 60")
	s := r.sidecar("early:k", "lease:k")
	owner, waiter := s.Dial(), s.Dial()
	owner.Expect("GET lease:k", "-NOAUTH", "AUTH pw", rig.OK, "GET lease:k", rig.Null)
	waiter.SendPipeline("AUTH pw", "GET lease:k")
	s.awaitWaiters(1)
	owner.Expect("SET lease:k v", rig.OK)
	waiter.ExpectNext(rig.OK, rig.Bulk("v"))
	owner.Await("GET early:k", rig.Null)
}

func TestAReadDoesNotWaitLongForSidecarsToAgree(t *testing.T) {
	r := single(t)
	r.Ask("ACL SETUSER own on >pw ~* +@all")
	relay := redistest.StartRelay(t, r.Addr)
	s := start(t, "redis://own:pw@"+relay.Addr, usualRules, "lease:k", "lease:first")
	c := s.Dial()
	c.Expect("GET lease:first", rig.Null)
	defer relay.Hold("own", redistest.ToClient)()
	s.Dial().Expect("GET lease:k", rig.Null)
	s.awaitEvent("stampede-fallback", "lease:k", "no answer")
}

func TestALeaseLeavesStaleRepliesAsTheyAre(t *testing.T) {
	r := single(t)
	s := start(t, r.Addr, `rules: [{match: k, lease: 1s, max_age: 50ms, stale_on_error: 1h}]`, "k")
	c := s.Dial()
	r.Ask("SET k v")
	s.Heat(c, "GET", "k")
	r.Servers[0].Freeze()
	always(t, c, "GET k", rig.Bulk("v"), func() bool { return s.Stats().StaleReplies > 3 })
}

func TestDatabasesHaveLeasesOfTheirOwn(t *testing.T) {
	s := start(t, single(t).Addr, `rules: [{match: k, lease: 1m, threshold: 1}]`)
	a, b := s.Dial(), s.Dial()
	b.Expect("SELECT 3", rig.OK)
	always(t, a, "GET k", rig.Null, func() bool { return s.stats().Leases == 1 })
	always(t, b, "GET k", rig.Null, func() bool { return s.stats().Leases == 2 })
}

func TestTheRulesFollowASlotThatMoves(t *testing.T) {
	r := threeNodes(t)
	s := r.sidecar("lease:{a}", "limited:{a}")
	owner, waiter := s.Dial(), s.Dial()
	owner.Expect("SET limited:{a} v EX 60", rig.OK, "GET lease:{a}", rig.Null)
	r.awaitTTLOver("limited:{a}", minute)
	waiter.SendPipeline("GET lease:{a}")
	s.awaitWaiters(1)

	to := r.Cluster.Servers[0] // the slot of "a" is on the last
	r.Cluster.MoveSlot(r.Cluster.Slot("a"), to)
	owner.Expect("SET lease:{a} v", rig.OK)
	// A move that is slow lets the waiter go.
	if got := waiter.Read(); got != rig.Bulk("v") && s.stats().FallbacksError == 0 {
		t.Errorf("the waiter got %q", got)
	}
	if got := r.pttl("limited:{a}"); got > minute*3/2 {
		t.Errorf("the PTTL is %d", got)
	}

	owner.Expect("SET jitter:k v PX 4000000000000", rig.OK)
	owner.Await("INCR rate:k", throttled)
	if got := r.pttl("jitter:k"); got <= 4e12 {
		t.Errorf("the PTTL is %d", got)
	}
}
