package proxy_test

import (
	"testing"

	"heatsink/internal/testutil/peer"
)

const (
	lingering = "hotter:lingering"
	queued    = "+QUEUED\r\n"
)

// dispatched returns when the sidecar has taken a command that it does not answer.
func (s *sidecar) dispatched(c *client, command string) {
	s.t.Helper()
	before := s.Stats().CommandsLane
	c.send(command)
	peer.Await(s.t, "the command to be taken", func() bool { return s.Stats().CommandsLane > before })
}

func TestWritesLingerUntilACommandComesBehindThem(t *testing.T) {
	redis, s, reader := cached(t, lingering)
	a, b := s.dial(), s.dial()
	a.ask(redis, "DEL x", one) // so that the lane is open
	s.dispatched(a, "INCRBY "+lingering+" 1")
	s.dispatched(b, "INCRBY "+lingering+" 1")
	s.dispatched(a, "INCRBY "+lingering+" 1")
	reader.send("GET " + lingering)
	reader.expect(oldValue) // Redis has had none of them

	b.send("STRLEN x")
	redis.Expect("INCRBY " + lingering + " 3").Reply(three)
	redis.Expect("STRLEN x").Reply(one)
	a.expect(one, three)
	b.expect(two, one)
}

// permitted returns a client whose rate limiter Redis has just run.
func permitted(t *testing.T) (*peer.Node, *client) {
	t.Helper()
	redis := peer.Single(t)
	c := start(t, redis).dial()
	c.ask(redis, "MULTI", peer.OK)
	c.ask(redis, "INCR "+lingering, queued)
	c.ask(redis, "EXPIRE "+lingering+" 9", queued)
	c.ask(redis, "EXEC", "*2\r\n"+one+one)
	return redis, c
}

func (c *client) held(command, reply string) {
	c.t.Helper()
	c.send(command)
	c.expect(reply)
}

func TestAHeldLimiterIsSentWholeAndNamesWhyItWasRefused(t *testing.T) {
	redis, c := permitted(t)
	c.held("MULTI", peer.OK)
	c.held("INCR "+lingering, queued)
	c.held("EXPIRE "+lingering+" 9", queued)
	c.send("EXEC")
	redis.Expect("MULTI", "INCR "+lingering, "EXPIRE "+lingering+" 9", "EXEC").
		Reply(peer.OK, "-OOM full\r\n", queued, "-EXECABORT Transaction discarded because of previous errors.\r\n")
	c.expect("-EXECABORT Transaction discarded because of: OOM full\r\n")
}

func TestAHeldTransactionThatIsNoLimiterIsSentAfterAll(t *testing.T) {
	redis, c := permitted(t)
	c.held("MULTI", peer.OK)
	c.held("INCR "+lingering, queued)
	c.send("DEL x")
	redis.Expect("MULTI").Reply(peer.OK)
	redis.Expect("INCR "+lingering, "DEL x").Reply(queued, queued)
	c.expect(queued)
	c.ask(redis, "EXEC", "*2\r\n"+two+one)
}

func TestNothingRunsOutsideATransactionThatTheClientWasToldIsOpen(t *testing.T) {
	redis, c := permitted(t)
	c.held("MULTI", peer.OK)
	c.send("DEL x")
	redis.Expect("MULTI").Reply("-NOPERM\r\n")
	c.expectClosed()
}

func TestAHeldLimiterWithoutEXECNeverRuns(t *testing.T) {
	_, c := permitted(t)
	c.held("MULTI", peer.OK)
	c.held("INCR "+lingering, queued)
	c.held("EXPIRE "+lingering+" 9", queued)
	c.conn.Close()
}

func TestOneConnectionsINCRsLingerOnceRedisHasAcceptedOne(t *testing.T) {
	redis := peer.Single(t)
	s := start(t, redis)
	c := s.dial()
	c.ask(redis, "INCR "+lingering, one)
	s.dispatched(c, "INCR "+lingering)
	s.dispatched(c, "INCR "+lingering)
	c.send("DEL x")
	redis.Expect("INCRBY " + lingering + " 2").Reply(three)
	redis.Expect("DEL x").Reply(one)
	c.expect(two, three, one)
}

func TestACommandForAnotherNodeEndsTheLinger(t *testing.T) {
	first, second := peer.Cluster(t)
	s := start(t, first)
	c := s.dial()
	c.ask(first, "DEL x", one)
	s.dispatched(c, "INCRBY "+lingering+" 1")
	c.send("DEL b")
	second.Expect("DEL b").Reply(two)
	first.Expect("INCRBY " + lingering + " 1").Reply(one)
	c.expect(one, two)
}

func TestAHitEndsTheLingerOfEveryWriteBeforeIt(t *testing.T) {
	redis, _, c := cached(t, "hot")
	c.send("INCRBY "+lingering+" 1", "INCRBY "+lingering+" -1", "GET hot")
	redis.Expect("INCRBY " + lingering + " 1").Reply(one)
	redis.Expect("INCRBY " + lingering + " -1").Reply(two)
	c.expect(one, two, oldValue)
}
