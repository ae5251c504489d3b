package backend_test

import (
	"slices"
	"strings"
	"testing"

	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
	"heatsink/internal/testutil/peer"
)

const one, two = ":1\r\n", ":2\r\n"

func TestAWriteWaitsForReadsOnTheReadLane(t *testing.T) {
	redis, c := single(t)
	sent := slices.Concat(c.send("STRLEN k"), c.send("INCR k", "STRLEN k"))
	read := redis.Expect("STRLEN k")
	c.expectSent(1)

	read.Reply(one)
	if write := redis.Expect("INCR k", "STRLEN k").Reply(two, one); write.Conn == read.Conn {
		t.Error("a write took the read lane")
	}
	c.expect(sent, one, two, one)
	c.expectNothingHeld()
}

func TestAReadFollowsItsClientsWriteOnTheWriteLane(t *testing.T) {
	redis, c := single(t)
	sent := slices.Concat(c.send("INCR k"), c.send("STRLEN k"))
	redis.Expect("INCR k", "STRLEN k").Reply(two, one)
	c.expect(sent, two, one)
}

func TestAReadDoesNotWaitForAnotherClientsWrite(t *testing.T) {
	redis, writer := single(t)
	writer.send("INCR k")
	redis.Expect("INCR k")

	reader := writer.connect(session.State{})
	sent := reader.send("STRLEN k")
	redis.Expect("STRLEN k").Reply(one)
	reader.expect(sent, one)
}

func TestABlockingCommandWaitsForTheLaneAndTheLaneForIt(t *testing.T) {
	redis, c := single(t)
	sent := c.send("RPUSH q x", "BLPOP q 0")
	push := redis.Expect("RPUSH q x")
	c.expectSent(1)
	push.Reply(one)

	pop := redis.Expect("BLPOP q 0")
	sent = append(sent, c.send("LLEN q")...)
	c.expectSent(2)
	if pop.Reply("*-1\r\n").Shared() {
		t.Error("a blocking command took a lane")
	}
	redis.Expect("LLEN q").Reply(two)
	c.expect(sent, one, "*-1\r\n", two)
}

func TestALostLaneRepeatsOnlyTheReadsBehindTheLastWrite(t *testing.T) {
	redis, c := single(t)
	sent := c.send("STRLEN before", "INCR k", "STRLEN after")
	redis.Expect("STRLEN before", "INCR k", "STRLEN after").Close()
	if redis.Expect("STRLEN after").Reply(one).Shared() {
		t.Error("a read that may have ended a lane took another")
	}
	c.expect(sent, unknown, unknown, one)
	c.expectNothingHeld()
}

func TestAWriteOnAClusterIsNotRepeatedThoughItsBytesAreKept(t *testing.T) {
	_, b, c := cluster(t)
	sent := c.send("INCR b")
	b.Expect("INCR b").Close()
	c.expect(sent, unknown)

	sent = c.send("DECR b")
	b.Expect("DECR b").Reply(one)
	c.expect(sent, one)
	c.expectNothingHeld()
}

func TestAReadIsRepeatedOnlyOnce(t *testing.T) {
	_, b, c := cluster(t)
	sent := c.send("GET b")
	b.Expect("GET b").Close()
	b.Expect("GET b").Close()
	c.expect(sent, unknown)
	if got := c.RepeatedReads.Load(); got != 1 {
		t.Errorf("%d repeated reads are counted, want 1", got)
	}
}

func TestAReadIsNotRepeatedOnceItsReplyHasBegun(t *testing.T) {
	redis, c := single(t)
	sent := c.send("GET long", "STRLEN next")
	lane := redis.Expect("GET long", "STRLEN next")
	lane.Say("$1000000\r\n" + strings.Repeat("x", 2*resp.WholeReply))
	c.await("the start of the reply", func() bool { return sent[0].got != "" })
	lane.Close()
	redis.Expect("STRLEN next").Reply(one)
	c.expect(sent, unknown, one)
}

func TestAWriteThatWaitedForALostLaneFollowsTheRepeatedRead(t *testing.T) {
	redis, c := single(t)
	sent := slices.Concat(c.send("STRLEN k"), c.send("INCR k"))
	redis.Expect("STRLEN k").Close()
	read := redis.Expect("STRLEN k")
	if c.sentCount() == 2 { // it may also follow on the same connection
		read.Reply(one)
		redis.Expect("INCR k").Reply(two)
	} else if write := redis.Expect("INCR k").Reply(two); write.Conn == read.Conn {
		read.Reply(one)
	} else {
		t.Fatal("the write could pass the read")
	}
	c.expect(sent, one, two)
}

func TestFailUnsentStopsWhatWaitsButNotWhatComesLater(t *testing.T) {
	redis, c := single(t)
	sent := slices.Concat(c.send("STRLEN k"), c.send("INCR k"))
	c.locked(c.conn.FailUnsent)
	sent = append(sent, c.send("DECR k")...)
	redis.Expect("STRLEN k").Reply(one)
	redis.Expect("DECR k").Reply(two)
	c.expect(sent, one, notSent, two)
	c.expectNothingHeld()
}

func TestNoKeepAliveLandsInsideAStreamedCommand(t *testing.T) {
	redis, c := single(t)
	cmd := resp.NewCommand("SET", "k", "0123456789")
	cut := len(cmd.Raw) - len("3456789\r\n")
	rest := cmd.Raw[cut:]
	cmd.Raw, cmd.Args, cmd.Partial = cmd.Raw[:cut], cmd.Args[:2], true
	var sent []*request
	c.locked(func() {
		sent = append(sent, c.submit(cmd))
		if c.conn.Flush(); c.conn.Stream(rest, true) {
			t.Error("the rest was taken before the connection had opened")
		}
	})
	redis.AwaitPartial(10)
	c.locked(func() {
		c.conn.KeepAlive()
		c.conn.Stream(rest[:3], false)
		c.conn.KeepAlive()
		c.conn.Stream(rest[3:], true)
		c.conn.KeepAlive()
	})
	own := redis.Expect("SET k 0123456789").Reply(peer.OK)
	c.expect(sent, peer.OK)
	peer.Await(t, "the keep-alive behind the command", func() bool { return own.KeepAlives() == 1 })
}

func TestAHangUpReachesABlockedCommand(t *testing.T) {
	redis, c := single(t)
	c.send("BLPOP q 0")
	own := redis.Expect("BLPOP q 0")
	c.locked(c.conn.HangUp)
	own.ExpectClosed()
}

func TestAClientIsLostWithTheConnectionThatHasItsState(t *testing.T) {
	redis := peer.Single(t)
	c := start(t, redis, true).connect(session.State{Watching: true})
	sent := c.send("WATCH k")
	own := redis.Expect("WATCH k").Reply(peer.OK)
	c.expect(sent, peer.OK)
	own.Close()
	c.await("the client to be lost", func() bool { return c.lost })
}
