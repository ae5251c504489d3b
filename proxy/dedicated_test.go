package proxy_test

import (
	"strings"
	"testing"

	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
	"heatsink/internal/testutil/peer"
)

// The node is back before the rest arrives, which would then run outside a transaction.
func TestNothingRunsBehindAMultiThatCouldNotBeSent(t *testing.T) {
	redis := peer.Single(t)
	s := start(t, redis)
	c, node := s.dial(), s.nodes.Map().Shards[0].Primary
	c.ask(redis, "STRLEN k", one)
	node.SetDown(true)
	c.send("MULTI", "INCR a")
	c.expect(string(upstream.UnreachableReply(node.Down())), "-")

	node.SetDown(false)
	c.send("INCR b", "EXEC", "QUIT")
	for line := range strings.Lines("-" + strings.TrimSuffix(c.rest(), peer.OK)) {
		if line[0] != '-' {
			t.Errorf("the client got %q, want only errors", line)
		}
	}
}

func TestATransactionKeepsToTheClientsOwnConnection(t *testing.T) {
	redis := peer.Single(t)
	c := start(t, redis).dial()
	c.send("MULTI", "INCR k", "EXEC")
	if redis.Expect("MULTI", "INCR k", "EXEC").Reply(peer.OK, "+QUEUED\r\n", "*1\r\n"+one).Shared() {
		t.Error("a transaction took a lane")
	}
	c.expect(peer.OK, "+QUEUED\r\n", "*1\r\n"+one)

	c.send("INCR k")
	if !redis.Expect("INCR k").Reply(two).Shared() {
		t.Error("the client did not return to the lanes")
	}
	c.expect(two)
}

func TestALongCommandReachesRedisBeforeItsEndHasCome(t *testing.T) {
	redis := peer.Single(t)
	c := start(t, redis).dial()
	value := strings.Repeat("v", 2*totalBuffer)
	raw := resp.AppendCommand(nil, "SET", "k", value)
	c.write(raw[:len(raw)/4])
	redis.AwaitPartial(len(value))
	c.write(resp.AppendCommand(raw[len(raw)/4:], "STRLEN", "k"))
	redis.Expect("SET k " + value).Reply(peer.OK)
	redis.Expect("STRLEN k").Reply(one)
	c.expect(peer.OK, one)
}

func TestAClientThatLeavesInsideAStreamedCommandRunsNothing(t *testing.T) {
	redis := peer.Single(t)
	s := start(t, redis)
	c := s.dial()
	raw := resp.AppendCommand(nil, "SET", "k", strings.Repeat("v", totalBuffer))
	c.write(raw[:len(raw)/2])
	redis.AwaitPartial(totalBuffer)
	c.conn.Close()
	peer.Await(t, "the client's end", func() bool { return s.Stats().Clients == 0 })
}

func TestAClientThatLeavesIsNoLongerBlockedInRedis(t *testing.T) {
	redis := peer.Single(t)
	c := start(t, redis).dial()
	c.send("BLPOP q 0")
	own := redis.Expect("BLPOP q 0")
	c.conn.Close()
	own.ExpectClosed()
}
