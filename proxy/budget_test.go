package proxy_test

import (
	"strings"
	"testing"

	"heatsink/internal/redis/resp"
	"heatsink/internal/testutil/peer"
)

func TestTheBudgetDisconnectsOnlyTheLargestHolderAndReturnsToZero(t *testing.T) {
	a, b := peer.Cluster(t)
	s := start(t, a)
	large, small := s.dial(), s.dial()
	most, some := peer.Bulk(strings.Repeat("l", totalBuffer*7/8)), peer.Bulk(strings.Repeat("s", totalBuffer*3/8))

	// Each client's second reply is held until its first comes. The small one's goes over the limit.
	large.send("STRLEN a", "GET {b}large")
	forLarge := a.Expect("STRLEN a")
	b.Expect("GET {b}large").Reply(most)
	peer.Await(t, "a reply to be held", func() bool { return s.Stats().Buffered > totalBuffer*3/4 })
	small.send("LLEN a", "GET {b}small")
	forSmall := a.Expect("LLEN a")
	b.Expect("GET {b}small").Reply(some)

	large.expectClosed()
	forLarge.Reply(one)
	forSmall.Reply(two)
	small.expect(two, some)
	peer.Await(t, "an empty budget", func() bool { return s.Stats().Buffered == 0 })
	if got := s.Stats().SlowClients; got != 1 {
		t.Errorf("%d clients were disconnected, want 1", got)
	}
}

// It fits the budget once and not twice, and its client cannot read on until it is answered.
func TestALongCommandIsCountedOnce(t *testing.T) {
	a, _ := peer.Cluster(t)
	s := start(t, a)
	c, value := s.dial(), strings.Repeat("v", totalBuffer*5/8)
	c.send("SET a "+value, "MULTI")
	set := a.Expect("SET a " + value)
	peer.Await(t, "the command alone to be held", func() bool {
		held := s.Stats().Buffered
		return held > totalBuffer/2 && held <= int64(len(value))
	})
	set.Reply(peer.OK)
	a.Expect("MULTI").Reply(peer.OK)
	c.expect(peer.OK, peer.OK)
}

func TestAClientThatHasLetGoSinceItWasChosenStays(t *testing.T) {
	for name, size := range map[string]int{"a part of the budget": totalBuffer / 5, "most of it": totalBuffer * 5 / 8} {
		t.Run(name, func(t *testing.T) {
			a, _ := peer.Cluster(t)
			s := start(t, a)
			c, value := s.dial(), strings.Repeat("v", size)
			c.write(resp.AppendCommand(nil, "SET", "a", value))
			set := a.Expect("SET a " + value)
			peer.Await(t, "the command to be held", func() bool { return s.Stats().Buffered > int64(size/2) })
			shed := s.ChooseToShed()
			set.Reply(peer.OK)
			c.expect(peer.OK)
			peer.Await(t, "an empty budget", func() bool { return s.Stats().Buffered == 0 })
			shed()
			c.ask(a, "STRLEN a", one)
		})
	}
}
