package proxy_test

import (
	"bytes"
	"runtime"
	"slices"
	"testing"

	"heatsink/internal/testutil/peer"
)

const noTTL = ":-1\r\n"

var oldValue, newValue = peer.Bulk("old"), peer.Bulk("new")

// miss has a read of key go to Redis, and returns the PTTL of the fill that it starts.
func (c *client) miss(redis *peer.Node, key string) *peer.Exchange {
	c.t.Helper()
	c.ask(redis, "GET "+key, oldValue)
	return redis.Expect("PTTL " + key)
}

// awaitCached also waits for Store to return, since it gives its verdict before the entry shows.
func (s *sidecar) awaitCached(key string) {
	s.t.Helper()
	peer.Await(s.t, "a fill to be stored", func() bool {
		if !s.Treatment([]byte(key)).Cached {
			return false
		}
		stacks := make([]byte, 256<<10)
		return !bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("localcache.(*Fill).Store"))
	})
}

// cached returns a client of a sidecar that has oldValue for the key "hot".
func cached(t *testing.T) (*peer.Node, *sidecar, *client) {
	t.Helper()
	redis := peer.Single(t)
	s := start(t, redis)
	c := s.dial()
	c.miss(redis, "hot").Reply(noTTL)
	redis.Expect("GET hot").Reply(oldValue)
	s.awaitCached("hot")
	c.send("GET hot")
	c.expect(oldValue)
	return redis, s, c
}

func TestAFillReadsOnlyAfterItsKeyIsTracked(t *testing.T) {
	redis := peer.Single(t)
	s := start(t, redis)
	c := s.dial()
	armed := c.miss(redis, "hot")
	c.ask(redis, "STRLEN cold", one) // an early read would be ahead of it on the lane

	armed.Reply(noTTL)
	redis.Expect("GET hot").Reply(newValue)
	s.awaitCached("hot")
	c.send("GET hot")
	c.expect(newValue)
}

func TestAnInvalidationDuringAFillKillsIt(t *testing.T) {
	redis := peer.Single(t)
	c := start(t, redis).dial()
	armed, later := c.miss(redis, "hot"), c.miss(redis, "hot2")
	armed.Reply(noTTL)
	read := redis.Expect("GET hot")
	armed.Say(peer.Invalidate("hot"))
	later.Reply(noTTL)
	redis.Expect("GET hot2").Reply(oldValue) // so the invalidation has been heard
	read.Reply(oldValue)

	// Another fill can start only when that one has ended.
	peer.Await(t, "another fill", func() bool {
		c.ask(redis, "GET hot", newValue)
		return slices.Contains(redis.Unexpected(), "PTTL hot")
	})
	redis.Expect("PTTL hot")
}

func TestAHitWaitsItsTurn(t *testing.T) {
	redis, _, c := cached(t)
	c.send("STRLEN x", "GET hot", "STRLEN y")
	redis.Expect("STRLEN x", "STRLEN y").Reply(one, two)
	c.expect(one, oldValue, two)
}

func TestAQueuedHitThatIsInvalidatedHasTheReadsBehindItAskedAgain(t *testing.T) {
	redis, s, c := cached(t)
	c.send("STRLEN x", "GET hot", "STRLEN y")
	reads := redis.Expect("STRLEN x", "STRLEN y")
	s.dial().ask(redis, "SET hot new", peer.OK)

	reads.Reply(one, two)
	redis.Expect("GET hot", "STRLEN y").Reply(newValue, three)
	c.expect(one, newValue, three)
}

// Had the write been sent, the hit that Redis answers after all would show it.
func TestAWriteWaitsForAQueuedHit(t *testing.T) {
	redis, s, c := cached(t)
	c.send("STRLEN x", "GET hot", "DEL other")
	read := redis.Expect("STRLEN x")
	s.dial().ask(redis, "SET hot new", peer.OK)

	read.Reply(one)
	redis.Expect("GET hot").Reply(newValue)
	redis.Expect("DEL other").Reply(two)
	c.expect(one, newValue, two)
}

func TestAReadBehindItsClientsWriteIsNoHit(t *testing.T) {
	redis, _, c := cached(t)
	c.send("SET hot new", "GET hot")
	redis.Expect("SET hot new", "GET hot").Reply(peer.OK, newValue)
	c.expect(peer.OK, newValue)
}
