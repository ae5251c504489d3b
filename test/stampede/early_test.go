package stampede

import (
	"fmt"
	"testing"

	"heatsink/internal/testutil/rig"
)

func TestOneReadMissesEarly(t *testing.T) {
	r := single(t)
	a, b := r.sidecar("early:k"), r.sidecar("early:k")
	chosen, neighbour, remote := a.Dial(), a.Dial(), b.Dial()
	r.Ask("SET early:k old EX 60")
	chosen.Await("GET early:k", rig.Null)
	a.awaitEvent("early-miss", "early:k", "turn 1")

	always(t, remote, "GET early:k", rig.Bulk("old"), times(20))
	always(t, neighbour, "GET early:k", rig.Bulk("old"), times(20))
	if got := a.Heat(neighbour, "GET", "early:k"); got != rig.Bulk("old") {
		t.Errorf("the cache gives %q", got)
	}
	chosen.Expect("GET early:k", rig.Bulk("old"), "EXISTS early:k", ":1", "MGET early:k", "*1\r\n"+rig.Bulk("old"),
		"HGETALL early:k", "-WRONGTYPE", "SET early:k new KEEPTTL", rig.OK, "GET early:k", rig.Bulk("new"))
	if got := a.stats().EarlyMisses + b.stats().EarlyMisses; got != 1 {
		t.Errorf("%d callers were chosen", got)
	}
}

func TestAWriteFromElsewhereEndsAnEarlyMiss(t *testing.T) {
	r := single(t)
	c := r.sidecar("early:k").Dial()
	r.missedTurn("early:k", "SET early:k old")
	c.Await("GET early:k", rig.Null)
	r.Ask("SET early:k new EX 3600")
	if got := c.Ask("GET early:k"); got == rig.Null {
		t.Error("the caller still misses")
	}
	c.Await("GET early:k", rig.Bulk("new"))
}

func TestCachedHitsDoNotHideTheMoment(t *testing.T) {
	r := single(t)
	s := start(t, r.Addr, `rules: [{match: k, max_age: 1h, refresh: {mode: early-miss, before: 1m}}]`, "k")
	c := s.Dial()
	r.Ask("SET k v EX 3600")
	s.Heat(c, "GET", "k")
	r.Ask("PEXPIRE k 60500")
	c.Await("GET k", rig.Null)
	if got := r.pttl("k"); got > minute || r.Servers[0].Calls("evalsha") != 1 {
		t.Errorf("missed with a PTTL of %d, after %d scripts", got, r.Servers[0].Calls("evalsha"))
	}
}

func TestAnotherIsChosenIfTheFirstNeverWrites(t *testing.T) {
	r := single(t)
	a, b := r.sidecar("turns:k"), r.sidecar("turns:k")
	first, second := a.Dial(), b.Dial()
	r.Ask("SET turns:k v EX 60")
	first.Await("GET turns:k", rig.Null)
	second.Await("GET turns:k", rig.Null)
	b.awaitEvent("early-miss", "turns:k", "turn 2")
	first.Await("GET turns:k", rig.Bulk("v"))
}

func TestTheNextValueStartsWithAFirstTurn(t *testing.T) {
	r := single(t)
	a, b := r.sidecar("turns:k"), r.sidecar("turns:k")
	first, second := a.Dial(), b.Dial()
	r.Ask("SET turns:k old EX 60")
	first.Await("GET turns:k", rig.Null)
	first.Expect("SET turns:k new EX 100", rig.OK)
	second.Await("GET turns:k", rig.Null)
	b.awaitEvent("early-miss", "turns:k", "turn 1")
}

func TestNothingMissesEarlyInATransactionOrAScript(t *testing.T) {
	r := single(t)
	s := r.sidecar("early:k")
	c := s.Dial()
	r.Ask("SET early:k v EX 60")
	inside := func() {
		c.SendPipeline("MULTI", "GET early:k", "EXEC", "WATCH early:k", "GET early:k", "UNWATCH")
		c.ExpectNext(rig.OK, "+QUEUED", "*1\r\n"+rig.Bulk("v"), rig.OK, rig.Bulk("v"), rig.OK)
		if got := c.Do("EVAL", "return redis.call('GET', KEYS[1])", "1", "early:k"); got != rig.Bulk("v") {
			t.Fatalf("the script got %q", got)
		}
	}
	inside()
	c.Await("GET early:k", rig.Null)
	inside()
}

func TestAHashMissesEarlyInEitherProtocol(t *testing.T) {
	r := single(t)
	for protocol, want := range map[string][2]string{"2": {"*0\r\n", rig.Null}, "3": {"%0\r\n", "_\r\n"}} {
		for i, second := range [][2]string{{"HGET %s f", want[1]}, {"HMGET %s f g", "*2\r\n" + want[1] + want[1]}, {"HEXISTS %s f", ":0"}} {
			key := fmt.Sprint("early:", protocol, i)
			r.missedTurn(key, "HSET "+key+" f v")
			c := r.sidecar(key).Dial()
			c.Ask("HELLO " + protocol)
			c.Await("HGETALL "+key, want[0])
			c.Expect(fmt.Sprintf(second[0], key), second[1], "HSET "+key+" f w", ":1", "HGET "+key+" f", rig.Bulk("w"))
		}
	}
}

func TestAClientIsNotToldNilForAKeyThatItMayNotRead(t *testing.T) {
	r := single(t)
	r.Ask("ACL SETUSER stranger on >pw ~other:* +@all")
	r.Ask("SET early:k v EX 60")
	s := r.sidecar("early:k", "lease:k")
	stranger, c := s.Dial(), s.Dial()
	stranger.Expect("AUTH stranger pw", rig.OK)
	always(t, stranger, "GET early:k", "-NOPERM", times(30))
	always(t, stranger, "GET lease:k", "-NOPERM", times(3))
	if got := r.records(); len(got) > 0 {
		t.Fatalf("its reads left %q", got)
	}
	c.Await("GET early:k", rig.Null)
	c.Expect("GET lease:k", rig.Null)
	stranger.Expect("GET lease:k", "-NOPERM")
}
