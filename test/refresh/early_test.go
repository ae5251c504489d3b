package refresh

import (
	"fmt"
	"testing"
)

func TestOneReadMissesEarly(t *testing.T) {
	r := single(t)
	a, b := r.sidecar("early:k"), r.sidecar("early:k")
	chosen, neighbour, remote := a.Dial(), a.Dial(), b.Dial()
	r.do("SET early:k old EX 60")
	await(t, chosen, "GET early:k", null)
	a.awaitEvent("early-miss", "early:k", "turn 1")

	always(t, remote, "GET early:k", bulk("old"), times(20))
	always(t, neighbour, "GET early:k", bulk("old"), times(20))
	if got := a.Heat(neighbour, "GET", "early:k"); got != bulk("old") {
		t.Errorf("the cache gives %q", got)
	}
	expect(t, chosen, "GET early:k", bulk("old"), "EXISTS early:k", ":1", "MGET early:k", "*1\r\n"+bulk("old"),
		"HGETALL early:k", "-WRONGTYPE", "SET early:k new KEEPTTL", ok, "GET early:k", bulk("new"))
	if got := a.stats().EarlyMisses + b.stats().EarlyMisses; got != 1 {
		t.Errorf("%d callers were chosen", got)
	}
}

func TestAWriteFromElsewhereEndsAnEarlyMiss(t *testing.T) {
	r := single(t)
	c := r.sidecar("early:k").Dial()
	r.missedTurn("early:k", "SET early:k old")
	await(t, c, "GET early:k", null)
	r.do("SET early:k new EX 3600")
	if got := do(c, "GET early:k"); got == null {
		t.Error("the caller still misses")
	}
	await(t, c, "GET early:k", bulk("new"))
}

func TestCachedHitsDoNotHideTheMoment(t *testing.T) {
	r := single(t)
	s := start(t, r.server.Addr, `rules: [{match: k, max_age: 1h, refresh: {mode: early-miss, before: 1m}}]`, "k")
	c := s.Dial()
	r.do("SET k v EX 3600")
	s.Heat(c, "GET", "k")
	r.do("PEXPIRE k 60500")
	await(t, c, "GET k", null)
	if got := r.pttl("k"); got > minute || r.server.Calls("evalsha") != 1 {
		t.Errorf("missed with a PTTL of %d, after %d scripts", got, r.server.Calls("evalsha"))
	}
}

func TestAnotherIsChosenIfTheFirstNeverWrites(t *testing.T) {
	r := single(t)
	a, b := r.sidecar("turns:k"), r.sidecar("turns:k")
	first, second := a.Dial(), b.Dial()
	r.do("SET turns:k v EX 60")
	await(t, first, "GET turns:k", null)
	await(t, second, "GET turns:k", null)
	b.awaitEvent("early-miss", "turns:k", "turn 2")
	await(t, first, "GET turns:k", bulk("v"))
}

func TestTheNextValueStartsWithAFirstTurn(t *testing.T) {
	r := single(t)
	a, b := r.sidecar("turns:k"), r.sidecar("turns:k")
	first, second := a.Dial(), b.Dial()
	r.do("SET turns:k old EX 60")
	await(t, first, "GET turns:k", null)
	expect(t, first, "SET turns:k new EX 100", ok)
	await(t, second, "GET turns:k", null)
	b.awaitEvent("early-miss", "turns:k", "turn 1")
}

func TestNothingMissesEarlyInATransactionOrAScript(t *testing.T) {
	r := single(t)
	s := r.sidecar("early:k")
	c := s.Dial()
	r.do("SET early:k v EX 60")
	inside := func() {
		send(c, "MULTI", "GET early:k", "EXEC", "WATCH early:k", "GET early:k", "UNWATCH")
		receive(t, c, ok, "+QUEUED", "*1\r\n"+bulk("v"), ok, bulk("v"), ok)
		if got := c.Do("EVAL", "return redis.call('GET', KEYS[1])", "1", "early:k"); got != bulk("v") {
			t.Fatalf("the script got %q", got)
		}
	}
	inside()
	await(t, c, "GET early:k", null)
	inside()
}

func TestAHashMissesEarlyInEitherProtocol(t *testing.T) {
	r := single(t)
	for protocol, want := range map[string][2]string{"2": {"*0\r\n", null}, "3": {"%0\r\n", "_\r\n"}} {
		for i, second := range [][2]string{{"HGET %s f", want[1]}, {"HMGET %s f g", "*2\r\n" + want[1] + want[1]}, {"HEXISTS %s f", ":0"}} {
			key := fmt.Sprint("early:", protocol, i)
			r.missedTurn(key, "HSET "+key+" f v")
			c := r.sidecar(key).Dial()
			do(c, "HELLO "+protocol)
			await(t, c, "HGETALL "+key, want[0])
			expect(t, c, fmt.Sprintf(second[0], key), second[1], "HSET "+key+" f w", ":1", "HGET "+key+" f", bulk("w"))
		}
	}
}

func TestAClientIsNotToldNilForAKeyThatItMayNotRead(t *testing.T) {
	r := single(t)
	r.do("ACL SETUSER stranger on >pw ~other:* +@all")
	r.do("SET early:k v EX 60")
	s := r.sidecar("early:k", "lease:k")
	stranger, c := s.Dial(), s.Dial()
	expect(t, stranger, "AUTH stranger pw", ok)
	always(t, stranger, "GET early:k", "-NOPERM", times(30))
	always(t, stranger, "GET lease:k", "-NOPERM", times(3))
	if got := r.records(); len(got) > 0 {
		t.Fatalf("its reads left %q", got)
	}
	await(t, c, "GET early:k", null)
	expect(t, c, "GET lease:k", null)
	expect(t, stranger, "GET lease:k", "-NOPERM")
}
