package backend_test

import (
	"testing"
	"time"

	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/session"
	"heatsink/internal/testutil/peer"
)

const tryAgain = "-TRYAGAIN Multiple keys request during rehashing of slot\r\n"

// The Map has the new owner after the first MOVED, while the second command is still at the old one.
func TestACommandDoesNotPassThoseThatAreBeingMoved(t *testing.T) {
	a, b, c := cluster(t)
	sent := c.send("SET a 1", "SET a 2")
	old := a.Expect("SET a 1", "SET a 2").Reply(b.Moved("a"))
	c.awaitRetrying()
	sent = append(sent, c.send("SET a 3")...)
	c.expectSent(2)

	old.Reply(b.Moved("a"))
	b.Expect("SET a 1", "SET a 2", "SET a 3").Reply("+1\r\n", "+2\r\n", "+3\r\n")
	c.expect(sent, "+1\r\n", "+2\r\n", "+3\r\n")
	c.expectNothingHeld()
}

func TestAMapThatAnotherClientChangedWaitsForTheFlight(t *testing.T) {
	a, b, c := cluster(t)
	sent := c.send("SET a 1")
	old := a.Expect("SET a 1")

	other := c.connect(session.State{})
	read := other.send("STRLEN a")
	a.Expect("STRLEN a").Reply(b.Moved("a"))
	b.Expect("STRLEN a").Reply(one)
	other.expect(read, one)

	sent = append(sent, c.send("SET a 2")...)
	c.expectSent(3)
	old.Reply(b.Moved("a"))
	b.Expect("SET a 1", "SET a 2").Reply(one, two)
	c.expect(sent, one, two)
}

func TestAnAskIsForOneCommandWhichTheNextDoesNotPass(t *testing.T) {
	a, b, c := cluster(t)
	sent := c.send("SET a 1")
	a.Expect("SET a 1").Reply(b.Ask("a"))
	asked := b.Expect("ASKING", "SET a 1")
	sent = append(sent, c.send("SET a 2")...)
	c.expectSent(3)

	asked.Reply(peer.OK, one)
	a.Expect("SET a 2").Reply(two)
	c.expect(sent, one, two)
	c.expectNothingHeld()
}

func TestAWriteWaitsForACommandOnSeveralKeysThatGetsTryAgain(t *testing.T) {
	a, _, c := cluster(t)
	sent := c.send("MSET {a}x 1 {a}y 1", "SET {a}x 2")
	for tries := range uint64(4) { // the later ones follow a pause
		try := a.Expect("MSET {a}x 1 {a}y 1")
		c.expectSent(tries + 1)
		try.Reply(tryAgain)
	}
	a.Expect("MSET {a}x 1 {a}y 1").Reply(one)
	a.Expect("SET {a}x 2").Reply(two)
	c.expect(sent, one, two)
	c.expectNothingHeld()
}

func TestEachCommandHasItsOwnTimeForRetriesInALongReshard(t *testing.T) {
	t.Parallel()
	a, _, c := cluster(t)
	for began := time.Now(); time.Since(began) < backend.RetryTime+backend.RetryTime/10; {
		sent := c.send("MSET {a}1 1 {a}2 2")
		for range 8 {
			a.Expect("MSET {a}1 1 {a}2 2").Reply(tryAgain)
		}
		a.Expect("MSET {a}1 1 {a}2 2").Reply(peer.OK)
		c.expect(sent, peer.OK)
	}
}

func TestAWriteThatALaterOneHasPassedIsNotSentAgain(t *testing.T) {
	a, b, c := cluster(t)
	sent := c.send("SET a 1", "SET a 2")
	a.Expect("SET a 1", "SET a 2").Reply(b.Moved("a"), peer.OK)
	c.expect(sent, notSent, peer.OK)
	c.expectNothingHeld()
}

func TestARedirectAboutAnotherSlotIsOnlyAnError(t *testing.T) {
	a, b, c := cluster(t)
	sent := c.send("GET a")
	a.Expect("GET a").Reply(b.Moved("other"))
	c.expect(sent, b.Moved("other"))
}

func TestAScriptsMadeUpRedirectIsNotFollowed(t *testing.T) {
	a, b, c := cluster(t)
	before := c.nodes.Map()
	sent := c.send("EVAL script 1 a argument")
	a.Expect("EVAL script 1 a argument").Reply(b.Moved("a"))
	a.Expect("EVAL  1 a").Reply("$-1\r\n")
	c.expect(sent, b.Moved("a"))
	if c.nodes.Map() != before {
		t.Error("a script changed the Map")
	}
	c.expectNothingHeld()
}

func TestAScriptFollowsARedirectThatTheNodeRepeats(t *testing.T) {
	a, b, c := cluster(t)
	sent := c.send("EVAL script 1 a argument")
	a.Expect("EVAL script 1 a argument").Reply(b.Moved("a"))
	a.Expect("EVAL  1 a").Reply(b.Moved("a"))
	b.Expect("EVAL script 1 a argument").Reply(one)
	c.expect(sent, one)
}

func TestACommandWithoutKeysWaitsForWritesOnOtherNodes(t *testing.T) {
	a, b, c := cluster(t)
	sent := c.send("INCR b", "PUBLISH news b")
	write := b.Expect("INCR b")
	c.expectSent(1)
	write.Reply(one)
	a.Expect("PUBLISH news b").Reply(two)
	c.expect(sent, one, two)
}

func TestASplitCommandGetsOneReply(t *testing.T) {
	const refused = "-NOPERM no\r\n"
	x, y := peer.Bulk("x"), peer.Bulk("y")
	for name, tc := range map[string]struct{ whole, atA, atB, fromA, fromB, want string }{
		"MGET":             {"MGET a b", "MGET a", "MGET b", "*1\r\n" + x, "*1\r\n" + y, "*2\r\n" + x + y},
		"one part refused": {"MGET a b", "MGET a", "MGET b", "*1\r\n" + x, refused, refused},
		"DEL":              {"DEL a b", "DEL a", "DEL b", one, one, two},
		"MSET":             {"MSET a 1 b 2", "MSET a 1", "MSET b 2", peer.OK, peer.OK, peer.OK},
	} {
		t.Run(name, func(t *testing.T) {
			a, b, c := cluster(t)
			sent := c.send(tc.whole)
			first := a.Expect(tc.atA)
			b.Expect(tc.atB).Reply(tc.fromB)
			first.Reply(tc.fromA)
			c.expect(sent, tc.want)
			c.expectNothingHeld()
		})
	}
}

func TestASplitCommandWithALostPartHasAnUnknownOutcome(t *testing.T) {
	a, b, c := cluster(t)
	sent := c.send("DEL a b")
	a.Expect("DEL a").Reply(one)
	b.Expect("DEL b").Close()
	c.expect(sent, unknown)
	c.expectNothingHeld()
}

func TestOnlyTheRedirectedPartOfASplitIsSentAgain(t *testing.T) {
	a, b, c := cluster(t)
	sent := c.send("MGET a b")
	b.Expect("MGET b").Reply("*1\r\n" + two)
	a.Expect("MGET a").Reply(b.Moved("a"))
	b.Expect("MGET a").Reply("*1\r\n" + one)
	c.expect(sent, "*2\r\n"+one+two)
	c.expectNothingHeld()
}
