package refresh

import (
	"slices"
	"testing"

	"heatsink/internal/testutil/redistest"
)

const minute = 60_000 // as PTTL gives it

func (r *redis) awaitTTLOver(key string, least int) {
	r.t.Helper()
	redistest.Eventually(r.t, key+" is extended", func() bool { return r.pttl(key) > least })
}

func TestOnlyAHotKeyThatIsAboutToExpireIsExtended(t *testing.T) {
	r := single(t)
	s := r.sidecar("extend:due", "extend:hash", "extend:long", "extend:forever", "extend:deleted", "plain")
	c := s.Dial()
	expect(t, c, "SET extend:long v EX 7200", ok, "SET extend:forever v", ok, "DEL extend:deleted", ":0",
		"SET extend:cold v EX 60", ok, "SET plain v EX 60", ok, "GET plain", bulk("v"))
	r.do("SET extend:due v EX 60")
	r.do("HSET extend:hash f v")
	r.do("EXPIRE extend:hash 60")
	expect(t, c, "GET extend:due", bulk("v"), "HGET extend:hash f", bulk("v"))
	r.awaitTTLOver("extend:due", 59*minute)
	r.awaitTTLOver("extend:hash", 59*minute)
	s.awaitEvent("extended", "extend:due", "by 59m")
	s.awaitEvent("extended", "extend:hash", "by 59m")
	s.Stop()

	for key, within := range map[string][2]int{
		"extend:due": {59 * minute, 60 * minute}, "extend:long": {119 * minute, 120 * minute}, "extend:forever": {-1, -1},
		"extend:deleted": {-2, -2}, "extend:cold": {1, minute}, "plain": {1, minute},
	} {
		if got := r.pttl(key); got < within[0] || got > within[1] {
			t.Errorf("%s has a PTTL of %d, want it within %v", key, got, within)
		}
	}
	if got := s.stats().Extended; got != 2 {
		t.Errorf("counted %d extensions", got)
	}
}

// The sidecar has seen that the key is due, and it changes before the script runs.
func TestAKeyThatChangesAtTheLastMomentIsLeftAlone(t *testing.T) {
	r := single(t)
	r.do("ACL SETUSER app on >pw ~* +@all")
	relay := redistest.StartRelay(t, r.server.Addr)
	for change, want := range map[string]int{"DEL extend:k": -2, "PERSIST extend:k": -1, "EXPIRE extend:k 7200": 119 * minute} {
		r.do("SET extend:k v EX 60")
		s := start(t, relay.Addr, usualRules, "extend:k")
		c := s.Dial()
		expect(t, c, "AUTH app pw", ok)
		s.JoinLane(c)
		checks, scripts := r.server.Calls("pexpire"), r.server.Calls("evalsha")
		release := relay.Hold("app", redistest.ToClient)
		send(c, "STRLEN extend:k")
		redistest.Eventually(t, "the client's rights are checked", func() bool { return r.server.Calls("pexpire") > checks })
		r.do(change)
		release()
		redistest.Eventually(t, "the script runs", func() bool { return r.server.Calls("evalsha") > scripts })
		s.Stop()
		if got := r.pttl("extend:k"); got < want || want < 0 && got != want || s.stats().Extended > 0 {
			t.Errorf("after %s the PTTL is %d", change, got)
		}
	}
}

func TestSidecarsShareTheLimitOfOneValue(t *testing.T) {
	r := single(t)
	a, b := r.sidecar("limited:k"), r.sidecar("limited:k")
	r.do("SET limited:k v EX 60")
	expect(t, a.Dial(), "GET limited:k", bulk("v"))
	a.awaitEvent("extended", "limited:k", "by 30s, which reaches the limit")
	a.Stop()

	scripts := r.server.Calls("evalsha")
	expect(t, b.Dial(), "GET limited:k", bulk("v"))
	redistest.Eventually(t, "the other sidecar tries", func() bool { return r.server.Calls("evalsha") > scripts })
	if got := r.pttl("limited:k"); got <= minute || got > minute*3/2 || a.stats().ExtendLimits != 1 {
		t.Fatalf("the PTTL is %d, with %+v", got, a.stats())
	}

	r.do("SET limited:k new EX 60")
	r.awaitTTLOver("limited:k", minute)
}

func TestAKeyThatHasCooledIsLeftToExpire(t *testing.T) {
	r := single(t)
	s := r.sidecar()
	c := s.Dial()
	redistest.Eventually(t, "the key is extended again and again", func() bool {
		send(c, slices.Repeat([]string{"SET cooling:k v NX PX 400"}, 100)...)
		receive(t, c, make([]string, 100)...)
		return s.stats().Extended >= 3
	})
	redistest.Eventually(t, "the key expires", func() bool { return r.pttl("cooling:k") == -2 })
}

func TestAKeyIsExtendedOnlyForAClientThatCouldDoSoItself(t *testing.T) {
	r := single(t)
	r.do("ACL SETUSER reader on >pw ~* +@read +ping")
	r.do("ACL SETUSER writer on >pw ~extend:* +@all")
	r.do("SET extend:k v EX 60")
	s := r.sidecar("extend:k")
	reader, writer := s.Dial(), s.Dial()
	expect(t, reader, "AUTH reader pw", ok, "GET extend:k", bulk("v"))
	s.awaitEvent("stampede-fallback", "extend:k", "NOPERM")
	if got := r.pttl("extend:k"); got > minute {
		t.Fatalf("the PTTL is %d", got)
	}
	expect(t, writer, "AUTH writer pw", ok)
	always(t, writer, "GET extend:k", bulk("v"), func() bool { return r.pttl("extend:k") > minute })
}
