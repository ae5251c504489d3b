package stampede

import (
	"slices"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestOthersAreHeldUntilTheValueIsWrittenFromAnywhere(t *testing.T) {
	r := single(t)
	a, b := r.sidecar("lease:k"), r.sidecar("lease:k")
	owner, neighbour, remote := a.Dial(), a.Dial(), b.Dial()
	for _, writer := range []*redistest.Conn{owner, b.Dial(), redistest.Dial(t, r.Addr)} {
		leases := a.stats().Leases
		redistest.Eventually(t, "the lease is given", func() bool {
			owner.Ask("GET lease:k")
			return a.stats().Leases > leases
		})
		b.Dial().Await("EXISTS lease:k", ":0")
		neighbour.SendPipeline("GET lease:k")
		remote.SendPipeline("GET lease:k")
		a.awaitWaiters(1)
		b.awaitWaiters(1)

		writer.Expect("SET lease:k v", rig.OK)
		neighbour.ExpectNext(rig.Bulk("v"))
		remote.ExpectNext(rig.Bulk("v"))
		redistest.Eventually(t, "the record is removed", func() bool { return len(r.records()) == 0 })
		b.Dial().Expect("DEL lease:k", ":1")
	}
	a.awaitEvent("lease", "lease:k", "given")
	if got := b.stats(); got.WaitsFilled != 3 || got.Leases != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestAWaiterKeepsItsOrderAndHoldsUpNoOtherClient(t *testing.T) {
	s := single(t).sidecar("lease:k")
	owner, waiter, other := s.Dial(), s.Dial(), s.Dial()
	owner.Expect("GET lease:k", rig.Null)
	waiter.SendPipeline("INCR n", "GET lease:k", "INCR n", "MGET lease:k", "APPEND lease:k !", "GET lease:k")
	waiter.ExpectNext(":1")
	s.awaitWaiters(1)
	other.Expect("GET n", rig.Bulk("1")) // the write behind the held read has not overtaken it
	other.Expect("GET lease:cold", rig.Null, "EXISTS lease:k", ":0", "MULTI", rig.OK, "GET lease:k", "+QUEUED", "EXEC", "*1\r\n"+rig.Null)
	owner.Expect("SET lease:k v", rig.OK)
	waiter.ExpectNext(rig.Bulk("v"), ":2", "*1\r\n"+rig.Bulk("v"), ":2", rig.Bulk("v!"))
}

func TestAKeyThatStaysAbsentMakesCallersWaitOnce(t *testing.T) {
	r := single(t)
	a, b := r.sidecar("brief:k"), r.sidecar("brief:k")
	owner, c := a.Dial(), b.Dial()
	owner.Expect("GET brief:k", rig.Null)
	c.Expect("GET brief:k", rig.Null)
	a.awaitEvent("lease", "brief:k", "ended without a write")
	waits := b.stats().WaitsMissed

	renewals := r.Servers[0].Calls("pexpire") // four a second by each sidecar
	always(t, c, "GET brief:k", rig.Null, func() bool { return r.Servers[0].Calls("pexpire") > renewals+5 })
	late := r.sidecar("brief:k")
	late.Dial().Expect("GET brief:k", rig.Null)
	if a.stats().Leases != 1 || b.stats().Leases != 0 || b.stats().WaitsMissed != waits || late.stats().Leases+late.stats().WaitsMissed != 0 {
		t.Fatalf("got %+v, %+v and %+v", a.stats(), b.stats(), late.stats())
	}
	if got := b.Heat(c, "GET", "brief:k"); got != rig.Null {
		t.Errorf("the cache gives %q", got)
	}

	r.Ask("SET brief:k v")
	redistest.Eventually(t, "the record is removed", func() bool { return len(r.records()) == 0 })
	c.Expect("DEL brief:k", ":1")
	always(t, c, "GET brief:k", rig.Null, func() bool { return b.stats().Leases == 1 })
}

func TestWaitersGetNilWhenTheLeaseEnds(t *testing.T) {
	s := start(t, single(t).Addr, `rules: [{match: k, lease: 1s}]`, "k")
	owner, waiter := s.Dial(), s.Dial()
	s.JoinLane(waiter)
	owner.Expect("GET k", rig.Null)
	owner.Close()
	waiter.Expect("GET k", rig.Null)
	if got := s.stats(); got.WaitsMissed != 1 || got.Waiters != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestAValueThatIsDeletedAtOnceGetsANewLease(t *testing.T) {
	s := single(t).sidecar("lease:k")
	owner, next := s.Dial(), s.Dial()
	owner.Expect("GET lease:k", rig.Null)
	owner.SendPipeline("SET lease:k v", "DEL lease:k")
	owner.ExpectNext(rig.OK, ":1")
	next.Expect("GET lease:k", rig.Null)
	if got := s.stats().Leases; got != 2 {
		t.Errorf("%d leases were given", got)
	}
}

func TestConnectionsWithLeasesDoNotWaitThemOutForEachOther(t *testing.T) {
	r := single(t)
	s := r.sidecar("lease:x", "lease:y", "lease:z", "early:k")
	a, b, c, d := s.Dial(), s.Dial(), s.Dial(), s.Dial()
	a.Expect("GET lease:x", rig.Null)
	b.Expect("GET lease:y", rig.Null, "GET lease:x", rig.Null)
	a.Expect("GET lease:y", rig.Null, "DEL lease:x", ":0", "GET lease:x", rig.Null)

	c.SendPipeline("GET lease:x", "GET lease:z") // the second gets a lease behind a held read
	c.ExpectNext(rig.Null, rig.Null)

	r.Ask("SET early:k v EX 60")
	d.Await("GET early:k", rig.Null)
	d.Expect("GET lease:x", rig.Null)
}

func TestAConnectionIsHeldAgainOnceItHasSentItsWrite(t *testing.T) {
	s := single(t).sidecar("lease:x", "lease:y")
	a, b := s.Dial(), s.Dial()
	a.Expect("GET lease:x", rig.Null)
	b.Expect("GET lease:y", rig.Null)

	a.SendPipeline("SET lease:x v", "GET lease:y")
	a.ExpectNext(rig.OK)
	s.awaitWaiters(1)
	b.Expect("SET lease:y v", rig.OK)
	a.ExpectNext(rig.Bulk("v"))
}

func TestAMissingFieldIsNotAMissingKey(t *testing.T) {
	r := single(t)
	s := r.sidecar("lease:h")
	owner, waiter := s.Dial(), s.Dial()
	waiter.Expect("HELLO 3", "%")
	owner.Expect("HGET lease:h f", rig.Null)
	waiter.SendPipeline("HMGET lease:h f g")
	s.awaitWaiters(1)
	owner.SendPipeline("MULTI", "HSET lease:h f v", "EXPIRE lease:h 60", "EXEC")
	waiter.ExpectNext("*2\r\n" + rig.Bulk("v") + "_\r\n")

	if got := s.Heat(waiter, "HGET", "lease:h", "g"); got != "_\r\n" || s.stats().Leases != 1 {
		t.Errorf("got %q, with %+v", got, s.stats())
	}
}

func TestWaitersAreBounded(t *testing.T) {
	const bound, each = 1 << 14, 128
	s := start(t, single(t).Addr, `rules: [{match: k, lease: 1m}]`, "k")
	owner := s.Dial()
	owner.Expect("GET k", rig.Null)
	var waiters []*redistest.Conn
	for range bound / each {
		c := s.Dial()
		waiters = append(waiters, c)
		c.SendRaw(strings.Repeat("GET k\r\n", each)) // short enough to be read as one batch
	}
	s.awaitWaiters(bound)
	s.Dial().Expect("GET k", rig.Null)
	owner.Expect("SET k v", rig.OK)
	waiters[0].ExpectNext(slices.Repeat([]string{rig.Bulk("v")}, each)...)
	s.awaitWaiters(0)
	if got := s.stats(); got.FallbacksFull != 1 || got.WaitsFilled != bound {
		t.Errorf("got %+v", got)
	}
}

func TestAStopLetsWaitersGo(t *testing.T) {
	s := single(t).sidecar("lease:k")
	owner, waiter := s.Dial(), s.Dial()
	owner.Expect("GET lease:k", rig.Null)
	waiter.SendPipeline("GET lease:k")
	s.awaitWaiters(1)
	s.Stop()
	waiter.ExpectNext(rig.Null)
}
