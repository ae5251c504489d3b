package refresh

import (
	"slices"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

func TestOthersAreHeldUntilTheValueIsWrittenFromAnywhere(t *testing.T) {
	r := single(t)
	a, b := r.sidecar("lease:k"), r.sidecar("lease:k")
	owner, neighbour, remote := a.Dial(), a.Dial(), b.Dial()
	for _, writer := range []*redistest.Conn{owner, b.Dial(), redistest.Dial(t, r.server.Addr)} {
		leases := a.stats().Leases
		redistest.Eventually(t, "the lease is given", func() bool {
			do(owner, "GET lease:k")
			return a.stats().Leases > leases
		})
		await(t, b.Dial(), "EXISTS lease:k", ":0")
		send(neighbour, "GET lease:k")
		send(remote, "GET lease:k")
		a.awaitWaiters(1)
		b.awaitWaiters(1)

		expect(t, writer, "SET lease:k v", ok)
		receive(t, neighbour, bulk("v"))
		receive(t, remote, bulk("v"))
		redistest.Eventually(t, "the record is removed", func() bool { return len(r.records()) == 0 })
		expect(t, b.Dial(), "DEL lease:k", ":1")
	}
	a.awaitEvent("lease", "lease:k", "given")
	if got := b.stats(); got.WaitsFilled != 3 || got.Leases != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestAWaiterKeepsItsOrderAndHoldsUpNoOtherClient(t *testing.T) {
	s := single(t).sidecar("lease:k")
	owner, waiter, other := s.Dial(), s.Dial(), s.Dial()
	expect(t, owner, "GET lease:k", null)
	send(waiter, "INCR n", "GET lease:k", "INCR n", "MGET lease:k", "APPEND lease:k !", "GET lease:k")
	receive(t, waiter, ":1")
	s.awaitWaiters(1)
	expect(t, other, "GET n", bulk("1")) // the write behind the held read has not overtaken it
	expect(t, other, "GET lease:cold", null, "EXISTS lease:k", ":0", "MULTI", ok, "GET lease:k", "+QUEUED", "EXEC", "*1\r\n"+null)
	expect(t, owner, "SET lease:k v", ok)
	receive(t, waiter, bulk("v"), ":2", "*1\r\n"+bulk("v"), ":2", bulk("v!"))
}

func TestAKeyThatStaysAbsentMakesCallersWaitOnce(t *testing.T) {
	r := single(t)
	a, b := r.sidecar("brief:k"), r.sidecar("brief:k")
	owner, c := a.Dial(), b.Dial()
	expect(t, owner, "GET brief:k", null)
	expect(t, c, "GET brief:k", null)
	a.awaitEvent("lease", "brief:k", "ended without a write")
	waits := b.stats().WaitsMissed

	renewals := r.server.Calls("pexpire") // four a second by each sidecar
	always(t, c, "GET brief:k", null, func() bool { return r.server.Calls("pexpire") > renewals+5 })
	late := r.sidecar("brief:k")
	expect(t, late.Dial(), "GET brief:k", null)
	if a.stats().Leases != 1 || b.stats().Leases != 0 || b.stats().WaitsMissed != waits || late.stats().Leases+late.stats().WaitsMissed != 0 {
		t.Fatalf("got %+v, %+v and %+v", a.stats(), b.stats(), late.stats())
	}
	if got := b.Heat(c, "GET", "brief:k"); got != null {
		t.Errorf("the cache gives %q", got)
	}

	r.do("SET brief:k v")
	redistest.Eventually(t, "the record is removed", func() bool { return len(r.records()) == 0 })
	expect(t, c, "DEL brief:k", ":1")
	always(t, c, "GET brief:k", null, func() bool { return b.stats().Leases == 1 })
}

func TestWaitersGetNilWhenTheLeaseEnds(t *testing.T) {
	s := start(t, single(t).server.Addr, `rules: [{match: k, lease: 1s}]`, "k")
	owner, waiter := s.Dial(), s.Dial()
	s.JoinLane(waiter)
	expect(t, owner, "GET k", null)
	owner.Close()
	expect(t, waiter, "GET k", null)
	if got := s.stats(); got.WaitsMissed != 1 || got.Waiters != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestAValueThatIsDeletedAtOnceGetsANewLease(t *testing.T) {
	s := single(t).sidecar("lease:k")
	owner, next := s.Dial(), s.Dial()
	expect(t, owner, "GET lease:k", null)
	send(owner, "SET lease:k v", "DEL lease:k")
	receive(t, owner, ok, ":1")
	expect(t, next, "GET lease:k", null)
	if got := s.stats().Leases; got != 2 {
		t.Errorf("%d leases were given", got)
	}
}

func TestConnectionsWithLeasesDoNotWaitThemOutForEachOther(t *testing.T) {
	r := single(t)
	s := r.sidecar("lease:x", "lease:y", "lease:z", "early:k")
	a, b, c, d := s.Dial(), s.Dial(), s.Dial(), s.Dial()
	expect(t, a, "GET lease:x", null)
	expect(t, b, "GET lease:y", null, "GET lease:x", null)
	expect(t, a, "GET lease:y", null, "DEL lease:x", ":0", "GET lease:x", null)

	send(c, "GET lease:x", "GET lease:z") // the second gets a lease behind a held read
	receive(t, c, null, null)

	r.do("SET early:k v EX 60")
	await(t, d, "GET early:k", null)
	expect(t, d, "GET lease:x", null)
}

func TestAConnectionIsHeldAgainOnceItHasSentItsWrite(t *testing.T) {
	s := single(t).sidecar("lease:x", "lease:y")
	a, b := s.Dial(), s.Dial()
	expect(t, a, "GET lease:x", null)
	expect(t, b, "GET lease:y", null)

	send(a, "SET lease:x v", "GET lease:y")
	receive(t, a, ok)
	s.awaitWaiters(1)
	expect(t, b, "SET lease:y v", ok)
	receive(t, a, bulk("v"))
}

func TestAMissingFieldIsNotAMissingKey(t *testing.T) {
	r := single(t)
	s := r.sidecar("lease:h")
	owner, waiter := s.Dial(), s.Dial()
	expect(t, waiter, "HELLO 3", "%")
	expect(t, owner, "HGET lease:h f", null)
	send(waiter, "HMGET lease:h f g")
	s.awaitWaiters(1)
	send(owner, "MULTI", "HSET lease:h f v", "EXPIRE lease:h 60", "EXEC")
	receive(t, waiter, "*2\r\n"+bulk("v")+"_\r\n")

	if got := s.Heat(waiter, "HGET", "lease:h", "g"); got != "_\r\n" || s.stats().Leases != 1 {
		t.Errorf("got %q, with %+v", got, s.stats())
	}
}

func TestWaitersAreBounded(t *testing.T) {
	const bound, each = 1 << 14, 128
	s := start(t, single(t).server.Addr, `rules: [{match: k, lease: 1m}]`, "k")
	owner := s.Dial()
	expect(t, owner, "GET k", null)
	var waiters []*redistest.Conn
	for range bound / each {
		c := s.Dial()
		waiters = append(waiters, c)
		c.SendRaw(strings.Repeat("GET k\r\n", each)) // short enough to be read as one batch
	}
	s.awaitWaiters(bound)
	expect(t, s.Dial(), "GET k", null)
	expect(t, owner, "SET k v", ok)
	receive(t, waiters[0], slices.Repeat([]string{bulk("v")}, each)...)
	s.awaitWaiters(0)
	if got := s.stats(); got.FallbacksFull != 1 || got.WaitsFilled != bound {
		t.Errorf("got %+v", got)
	}
}

func TestAStopLetsWaitersGo(t *testing.T) {
	s := single(t).sidecar("lease:k")
	owner, waiter := s.Dial(), s.Dial()
	expect(t, owner, "GET lease:k", null)
	send(waiter, "GET lease:k")
	s.awaitWaiters(1)
	s.Stop()
	receive(t, waiter, null)
}
