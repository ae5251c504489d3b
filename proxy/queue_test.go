package proxy_test

import (
	"strings"
	"testing"

	"heatsink/internal/redis/resp"
	"heatsink/internal/testutil/peer"
)

// long is a reply that is passed on in pieces. Once early has been said, seen has left for the client.
var (
	long  = peer.Bulk(strings.Repeat("x", 4*resp.WholeReply))
	early = long[:3*resp.WholeReply]
	seen  = long[:resp.WholeReply]
)

func TestRepliesFromTwoNodesLeaveInOrderAndTheFirstStreams(t *testing.T) {
	a, b := peer.Cluster(t)
	s := start(t, a)
	c := s.dial()
	c.send("GET a", "STRLEN b")
	first := a.Expect("GET a")
	b.Expect("STRLEN b").Reply(one)
	s.dial().ask(b, "LLEN b", two) // on the same lane, so the reply before it has been taken

	first.Say(early)
	c.expect(seen)
	first.Reply(long[len(early):])
	c.expect(long[len(seen):], one)
}

func TestALostWriteEndsItsClientAfterTheRepliesBeforeIt(t *testing.T) {
	a, b := peer.Cluster(t)
	s := start(t, a)
	c := s.dial()
	c.send("INCR a", "INCR b", "DECR a")
	others := a.Expect("INCR a", "DECR a")
	b.Expect("INCR b").Close()
	peer.Await(t, "the lane's loss", func() bool { return s.Stats().LaneFailures == 1 })
	others.Reply(one, two)
	c.expect(one)
	c.expectClosed() // the reply to DECR would be taken for that of INCR b
}

func TestAClientDoesNotNoticeALostRead(t *testing.T) {
	redis := peer.Single(t)
	c := start(t, redis).dial()
	c.send("STRLEN k", "LLEN l")
	redis.Expect("STRLEN k", "LLEN l").Reply(one).Close()
	redis.Expect("LLEN l").Reply(two)
	c.expect(one, two)
}

// tracking returns a client of a cluster that takes pushes from both nodes.
func tracking(t *testing.T) (a, b *peer.Node, s *sidecar, c *client) {
	t.Helper()
	a, b = peer.Cluster(t)
	s = start(t, a)
	c = s.dial()
	c.send("HELLO 3", "CLIENT TRACKING ON")
	c.expect("%2\r\n", peer.Bulk("version"), peer.Bulk("7.2.0"), peer.Bulk("mode"), peer.Bulk("cluster"), peer.OK)
	return a, b, s, c
}

// push returns when the sidecar has taken it, which counts as a hand-over.
func (s *sidecar) push(from *peer.Exchange, push string) {
	s.t.Helper()
	before := s.cache.HandOvers()
	from.Say(push)
	peer.Await(s.t, "a push to be taken", func() bool { return s.cache.HandOvers() > before })
}

func TestAPushNeverLandsInsideAReply(t *testing.T) {
	a, b, s, c := tracking(t)
	c.send("GET a", "STRLEN b")
	first, second := a.Expect("GET a"), b.Expect("STRLEN b")
	first.Say(early)
	c.expect(seen)
	s.push(second, peer.Invalidate("b"))
	first.Reply(long[len(early):])
	second.Reply(one)
	c.expect(long[len(seen):], peer.Invalidate("b"), one)
}

// A client that got the invalidation first would cache the old value for good.
func TestAPushDoesNotPassAReplyThatWaitsItsTurn(t *testing.T) {
	a, b, s, c := tracking(t)
	c.send("STRLEN a", "STRLEN b")
	first := a.Expect("STRLEN a")
	s.push(b.Expect("STRLEN b").Reply(two), peer.Invalidate("b"))
	first.Reply(one)
	c.expect(one, two, peer.Invalidate("b"))
}

func TestAPushDoesNotWaitForABlockedCommand(t *testing.T) {
	_, b, _, c := tracking(t)
	c.send("BLPOP b 0")
	blocked := b.Expect("BLPOP b 0")
	blocked.Say(peer.Invalidate("b"))
	c.expect(peer.Invalidate("b"))
	blocked.Reply("_\r\n")
	c.expect("_\r\n")
}

func TestClientReplyDropsRepliesThatRedisStillGives(t *testing.T) {
	redis := peer.Single(t)
	c := start(t, redis).dial()
	c.send("CLIENT REPLY SKIP", "INCR k", "DECR k")
	redis.Expect("CLIENT REPLY ON").Reply(peer.OK)
	redis.Expect("INCR k", "DECR k").Reply(two, one)
	c.expect(one)
}
