package proxy_test

import (
	"bytes"
	"runtime"
	"testing"

	"heatsink/detector"
	"heatsink/internal/testutil/peer"
)

const noTTL = ":-1\r\n"

var oldValue, newValue = peer.Bulk("old"), peer.Bulk("new")

// miss has a read of key go to Redis in a pipeline, and returns the PTTL of the fill that it starts.
func (c *client) miss(redis *peer.Node, key string) *peer.Exchange {
	c.t.Helper()
	c.send("GET "+key, "STRLEN x")
	redis.Expect("GET "+key, "STRLEN x").Reply(oldValue, one)
	c.expect(oldValue, one)
	return redis.Expect("PTTL " + key)
}

// awaitCached also waits for Store to return, since it gives its verdict before the entry shows.
func (s *sidecar) awaitCached(key string) {
	s.t.Helper()
	peer.Await(s.t, "a fill to be stored", func() bool {
		if !s.Treatment(detector.KeyStats{Key: key}).Cached {
			return false
		}
		stacks := make([]byte, 256<<10)
		return !bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("localcache.(*Fill).Store"))
	})
}

// cached returns a client of a sidecar that has oldValue for key.
func cached(t *testing.T, key string) (*peer.Node, *sidecar, *client) {
	t.Helper()
	redis := peer.Single(t)
	s := start(t, redis)
	c := s.dial()
	c.miss(redis, key).Reply(noTTL)
	redis.Expect("GET " + key).Reply(oldValue)
	s.awaitCached(key)
	c.send("GET " + key)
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

	c.send("GET hot")
	redis.Expect("PTTL hot").Reply(noTTL)
	redis.Expect("GET hot").Reply(newValue)
	c.expect(newValue)
}

// join returns once a new client's GET hot is waiting for a fill.
func (s *sidecar) join() *client {
	s.t.Helper()
	waiting := func() int {
		stacks := make([]byte, 256<<10)
		return bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte("(*client).awaitFill("))
	}
	c, before := s.dial(), waiting()
	c.send("GET hot")
	peer.Await(s.t, "the read to wait", func() bool { return waiting() > before })
	return c
}

func TestAWriteCostsOneReadAndOnePTTL(t *testing.T) {
	redis, s, writer := cached(t, "hot")
	writer.send("SET hot new")
	write := redis.Expect("SET hot new")
	duringWrite := s.join()
	write.Reply(peer.OK)
	writer.expect(peer.OK)

	arming := redis.Expect("PTTL hot")
	duringArming := s.join()
	arming.Say(peer.Invalidate("hot")) // of that write
	arming.Reply(noTTL)
	read := redis.Expect("GET hot")
	duringRead := s.join()
	read.Reply(newValue)
	writer.send("GET hot")
	for _, c := range []*client{duringWrite, duringArming, duringRead, writer} {
		c.expect(newValue)
	}
}

// sentFill returns a fill's read, which has been sent, and the client that waits for it.
func sentFill(t *testing.T, ttl string) (*peer.Node, *sidecar, *client, *peer.Exchange) {
	t.Helper()
	redis, s, _ := cached(t, "hot0")
	first := s.join()
	redis.Expect("PTTL hot").Reply(ttl)
	return redis, s, first, redis.Expect("GET hot")
}

func TestAReadDoesNotJoinOneFromBeforeAWrite(t *testing.T) {
	redis, s, first, old := sentFill(t, noTTL)
	s.dial().ask(redis, "SET hot new", peer.OK)
	second := s.join()
	redis.Expect("PTTL hot").Reply(noTTL)
	old.Reply(oldValue)
	redis.Expect("GET hot").Reply(newValue)
	first.expect(oldValue)
	second.expect(newValue)
}

func TestAReadDoesNotJoinOneFromBeforeAHandOver(t *testing.T) {
	redis, s, first, old := sentFill(t, noTTL)
	second := s.dial()
	second.ask(redis, "SETNX lock 1", one)
	second.send("GET hot")
	own := redis.Expect("GET hot")
	old.Reply(oldValue)
	own.Reply(newValue)
	first.expect(oldValue)
	second.expect(newValue)
}

func TestAReadThatJoinsLateDoesNotOutliveTheTTL(t *testing.T) {
	redis, s, first, old := sentFill(t, ":0\r\n")
	second := s.join()
	old.Reply(oldValue)
	first.expect(oldValue)
	redis.Expect("GET hot").Reply(newValue)
	second.expect(newValue)
}

func TestReadsAskRedisThemselvesWhenTheirFillIsLost(t *testing.T) {
	redis, _, first, old := sentFill(t, noTTL)
	old.Close()
	redis.Expect("GET hot").Reply(newValue)
	first.expect(newValue)
}

func TestAKnownReadOfAModuleIsCached(t *testing.T) {
	redis, _, c := cached(t, "hot0")
	c.send("JSON.GET hot")
	redis.Expect("COMMAND INFO json.get").Reply("*1\r\n*6\r\n+json.get\r\n:-2\r\n*1\r\n+readonly\r\n:1\r\n:1\r\n:1\r\n")
	redis.Expect("PTTL hot").Reply(noTTL)
	redis.Expect("JSON.GET hot").Reply(oldValue)
	c.expect(oldValue)
	c.send("JSON.GET hot")
	c.expect(oldValue)

	c.ask(redis, "DEL hot", one)
	c.send("JSON.GET hot")
	redis.Expect("PTTL hot").Reply(noTTL)
	redis.Expect("JSON.GET hot").Reply(newValue)
	c.expect(newValue)
}
