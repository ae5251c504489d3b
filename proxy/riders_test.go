package proxy_test

import (
	"slices"
	"strings"
	"testing"

	"heatsink/internal/testutil/peer"
)

func TestAHitWaitsItsTurn(t *testing.T) {
	redis, _, c := cached(t, "hot")
	c.send("STRLEN x", "GET hot", "STRLEN y")
	redis.Expect("STRLEN x", "STRLEN y").Reply(one, two)
	c.expect(one, oldValue, two)
}

func TestAQueuedHitThatIsInvalidatedHasTheReadsBehindItAskedAgain(t *testing.T) {
	redis, s, c := cached(t, "hot")
	c.send("STRLEN x", "GET hot", "STRLEN y")
	reads := redis.Expect("STRLEN x", "STRLEN y")
	s.dial().ask(redis, "SET hot new", peer.OK)

	reads.Reply(one, two)
	redis.Expect("GET hot", "STRLEN y").Reply(newValue, three)
	c.expect(one, newValue, three)
}

// writeApart has another client write on its dedicated connection.
func (s *sidecar) writeApart(redis *peer.Node, write string) {
	s.t.Helper()
	c := s.dial()
	c.ask(redis, "WATCH w", peer.OK)
	c.ask(redis, write, peer.OK)
}

// Had the write been sent, the hit that Redis answers after all would show it.
func TestAWriteWaitsForAQueuedHit(t *testing.T) {
	redis, s, c := cached(t, "hot")
	c.send("STRLEN x", "GET hot", "DEL other")
	read := redis.Expect("STRLEN x")
	s.writeApart(redis, "SET hot new")

	read.Reply(one)
	redis.Expect("GET hot", "DEL other").Reply(newValue, two)
	c.expect(one, newValue, two)
}

func TestAQueuedHitStandsWhenItsKeyIsWrittenBehindItOnTheSameLane(t *testing.T) {
	redis, s, c := cached(t, "hotter")
	c.send("DEL x", "GET hotter")
	first, writer := redis.Expect("DEL x"), s.dial()
	writer.send("APPEND hotter y")
	write := redis.Expect("APPEND hotter y")
	first.Reply(one)
	c.expect(one, oldValue)
	write.Reply(two)
	writer.expect(two)
}

func TestAQueuedHitIsSentWhenItsLaneIsLost(t *testing.T) {
	redis, _, c := cached(t, "hotter")
	c.send("STRLEN x", "GET hotter", "STRLEN y")
	redis.Expect("STRLEN x", "STRLEN y").Close()
	redis.Expect("STRLEN x", "GET hotter", "STRLEN y").Reply(one, newValue, two)
	c.expect(one, newValue, two)
}

// The write in flight keeps the key from being filled.
func TestEqualReadsShareAReplyUnlessAWriteIsBetweenThem(t *testing.T) {
	redis, _, c := cached(t, "hotter")
	c.send("APPEND hotter a", "GET hotter", "APPEND hotter b", "GET hotter", "STRLEN x", "GET hotter", "STRLEN y")
	redis.Expect("APPEND hotter a", "GET hotter", "APPEND hotter b", "GET hotter", "STRLEN x", "STRLEN y").
		Reply(one, oldValue, two, newValue, one, two)
	c.expect(one, oldValue, two, newValue, one, newValue, two)
}

func TestASharedReplyIsNotGivenAfterAWriteElsewhereOrIfItIsAnError(t *testing.T) {
	for name, reply := range map[string]string{"a write": oldValue, "an error": "-BUSY\r\n"} {
		t.Run(name, func(t *testing.T) {
			redis, s, c := cached(t, "hotter")
			c.send("APPEND hotter a", "GET hotter", "STRLEN x", "GET hotter", "STRLEN y")
			sent := redis.Expect("APPEND hotter a", "GET hotter", "STRLEN x", "STRLEN y")
			if reply == oldValue {
				s.writeApart(redis, "SET hotter new")
			}
			sent.Reply(one, reply, one, two)
			redis.Expect("GET hotter", "STRLEN y").Reply(newValue, three)
			c.expect(one, reply, one, newValue, three)
		})
	}
}

func TestAReadBehindALockSharesNoReplyFromBeforeIt(t *testing.T) {
	redis, _, c := cached(t, "hotter")
	pipeline := []string{"APPEND hotter a", "GET hotter", "SETNX lock 1", "GET hotter", "STRLEN x"}
	c.send(pipeline...)
	redis.Expect(pipeline...).Reply(one, oldValue, one, newValue, two)
	c.expect(one, oldValue, one, newValue, two)
}

func TestAReadBehindItsClientsWriteIsNoHit(t *testing.T) {
	redis, _, c := cached(t, "hot")
	c.send("SET hot new", "GET hot")
	redis.Expect("SET hot new", "GET hot").Reply(peer.OK, newValue)
	c.expect(peer.OK, newValue)
}

func TestAClientGetsHitsAgainOnceItsWriteIsAnswered(t *testing.T) {
	redis, s, c := cached(t, "hot")
	c.ask(redis, "SET hot new", peer.OK)
	reader := s.join()
	redis.Expect("PTTL hot").Reply(noTTL)
	redis.Expect("GET hot").Reply(newValue)
	reader.expect(newValue)
	s.awaitCached("hot")

	c.send("STRLEN x", "GET hot")
	redis.Expect("STRLEN x").Reply(one)
	c.expect(one, newValue)
}

func TestHitsRideInEveryPipelineThatEndsInAMergedWrite(t *testing.T) {
	redis, _, c := cached(t, "hot")
	for range 5 {
		c.send(append([]string{"DEL x", "GET hot"}, slices.Repeat([]string{"SET hotter v"}, 8)...)...)
		redis.Expect("DEL x").Reply(one)
		redis.Expect("SET hotter v").Reply(peer.OK)
		c.expect(one, oldValue, strings.Repeat(peer.OK, 8))
	}
}

func TestNoReplyIsSharedPastAnotherReadOfItsKey(t *testing.T) {
	redis, _, c := cached(t, "hotter")
	pipeline := []string{"APPEND hotter a", "GET hotter", "TTL hotter", "GET hotter", "STRLEN x"}
	c.send(pipeline...)
	redis.Expect(pipeline...).Reply(one, oldValue, ":-2\r\n", "$-1\r\n", two)
	c.expect(one, oldValue, ":-2\r\n", "$-1\r\n", two)
}
