package proxy_test

import (
	"strings"
	"testing"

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
	small.send("DEL a", "GET {b}small") // on the write lanes, since by now a read lane may count as stalled
	forSmall := a.Expect("DEL a")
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

// connected returns a client that is being served. Until then its input is read ahead, which is one more copy.
func (s *sidecar) connected(to *peer.Node) *client {
	s.t.Helper()
	c := s.dial()
	c.ask(to, "STRLEN a", one)
	return c
}

// The value fits the budget once and not twice, and its client cannot read on until it is answered.
func TestALongCommandIsCountedOnce(t *testing.T) {
	value := strings.Repeat("v", totalBuffer*5/8)
	for name, test := range map[string]struct{ before, after, reply string }{
		"alone":            {"", "MULTI", peer.OK},
		"in a transaction": {"MULTI", "", "+QUEUED\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			a, _ := peer.Cluster(t)
			s := start(t, a)
			c := s.connected(a)
			if test.before != "" {
				c.ask(a, test.before, peer.OK)
			}
			c.send("SET a "+value, test.after)
			set := a.Expect("SET a " + value)
			s.Tick()
			if held := s.Stats().Buffered; held < totalBuffer/2 || held > int64(len(value)) {
				t.Fatalf("%d bytes are counted for a value of %d", held, len(value))
			}
			set.Reply(test.reply)
			if c.expect(test.reply); test.after != "" {
				a.Expect(test.after).Reply(peer.OK)
			}
		})
	}
}

func TestAClientThatWasChosenStaysIfItOrOthersHaveLetGoSince(t *testing.T) {
	for name, size := range map[string]int{"a part of the budget": totalBuffer / 5, "most of it": totalBuffer * 5 / 8} {
		t.Run(name, func(t *testing.T) {
			a, _ := peer.Cluster(t)
			s := start(t, a)
			c, value := s.connected(a), strings.Repeat("v", size)
			c.send("SET a " + value)
			set := a.Expect("SET a " + value)
			s.Tick()
			shed := s.ChooseToShed()
			shed(0)
			set.Reply(peer.OK)
			c.expect(peer.OK)
			peer.Await(t, "an empty budget", func() bool { return s.Stats().Buffered == 0 })
			shed(2 * totalBuffer)
			c.ask(a, "STRLEN a", one)
		})
	}
}

// No reply, new connection or tick is needed for it to count.
func TestALongCommandIsCountedAsItIsSent(t *testing.T) {
	a, _ := peer.Cluster(t)
	s := start(t, a)
	c, value := s.dial(), strings.Repeat("v", totalBuffer/16)
	c.ask(a, "BLPOP a 0", peer.OK) // it has a connection of its own now
	c.send("SET a "+value, "MULTI")
	set := a.Expect("SET a " + value)
	s.Settle()
	if held := s.Stats().Buffered; held < int64(len(value)/2) {
		t.Fatalf("%d bytes are counted for a value of %d", held, len(value))
	}
	set.Reply(peer.OK)
	a.Expect("MULTI").Reply(peer.OK)
}
