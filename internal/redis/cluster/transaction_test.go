package cluster_test

import (
	"testing"

	"heatsink/internal/redis/backend"
	"heatsink/internal/testutil/peer"
)

const (
	ok        = peer.OK
	queued    = "+QUEUED\r\n"
	results   = "*1\r\n:1\r\n"
	aborted   = "-EXECABORT Transaction discarded because of previous errors.\r\n"
	notOpen   = "-ERR DISCARD without MULTI\r\n"
	crossSlot = "-" + backend.CrossSlotError + "\r\n"
)

func TestATransactionStartsOverOnTheNodeOfItsFirstKey(t *testing.T) {
	a, b, c := connect(t)
	c.send("MULTI")
	a.Expect("MULTI").Reply(ok)
	c.expect(ok)

	c.send("INCR b", "EXEC")
	a.Expect("DISCARD").Reply(ok)
	b.Expect("MULTI", "INCR b", "EXEC").Reply(ok, queued, results)
	c.expect(queued, results)
	if held := c.session.Held(); held != 0 || c.session.InTransaction() {
		t.Errorf("the transaction has not ended, and holds %d bytes", held)
	}
}

func TestATransactionStartsOverWhereExecIsMoved(t *testing.T) {
	a, b, c := connect(t)
	c.send("MULTI", "INCR a")
	a.Expect("MULTI", "INCR a").Reply(ok, queued)
	c.expect(ok, queued)

	c.send("EXEC")
	a.Expect("EXEC").Reply(b.Moved("a"))
	a.Expect("DISCARD").Reply(notOpen)
	b.Expect("MULTI", "INCR a", "EXEC").Reply(ok, queued, results)
	c.expect(results)
}

func TestAskingComesBeforeMulti(t *testing.T) {
	a, b, c := connect(t)
	c.send("MULTI", "INCR a", "EXEC")
	a.Expect("MULTI", "INCR a", "EXEC").Reply(ok, b.Ask("a"), aborted)
	a.Expect("DISCARD").Reply(notOpen)
	b.Expect("ASKING", "MULTI", "INCR a", "EXEC").Reply(ok, ok, queued, results)
	c.expect(ok, queued, results)
}

func TestAWatchedTransactionThatMovesDoesNotRun(t *testing.T) {
	a, b, c := connect(t)
	c.send("WATCH a", "MULTI", "INCR a", "EXEC")
	a.Expect("WATCH a").Reply(ok)
	a.Expect("MULTI", "INCR a", "EXEC").Reply(ok, b.Moved("a"), aborted)
	a.Expect("DISCARD").Reply(notOpen)
	b.Expect("MULTI", "INCR a", "DISCARD").Reply(ok, queued, ok)
	c.expect(ok, ok, queued, "*-1\r\n")
}

func TestATransactionAcrossSlotsDoesNotRun(t *testing.T) {
	a, _, c := connect(t)
	c.send("MULTI", "INCR a", "INCR b", "EXEC")
	a.Expect("MULTI", "INCR a").Reply(ok, queued)
	a.Expect("DISCARD").Reply(ok)
	c.expect(ok, queued, "+PONG\r\n", crossSlot) // the stand-in is a PING, which a peer answers by itself
}

func TestCommandsThatRanWithoutTheirMultiAreNotSentAgain(t *testing.T) {
	const refused = "-NOPERM no multi\r\n"
	a, b, c := connect(t)
	c.send("MULTI", "INCR a", "DECR a")
	a.Expect("MULTI", "INCR a", "DECR a").Reply(refused, ":1\r\n", b.Moved("a"))
	c.expect(refused, ":1\r\n", crossSlot)
}

func TestALostExecIsNotSentAgain(t *testing.T) {
	_, b, c := connect(t)
	c.send("MULTI", "INCR b", "EXEC")
	b.Expect("MULTI", "INCR b", "EXEC").Reply(ok, queued).Close()
	if c.outcome() == nil {
		t.Error("the client is not closed")
	}
}
