package stampede

import (
	"slices"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const minute = 60_000 // as PTTL gives it

func (r *redis) awaitTTLOver(key string, least int) {
	r.T.Helper()
	redistest.Eventually(r.T, key+" is extended", func() bool { return r.pttl(key) > least })
}

func TestOnlyAHotKeyThatIsAboutToExpireIsExtended(t *testing.T) {
	r := single(t)
	s := r.sidecar("extend:due", "extend:hash", "extend:long", "extend:forever", "extend:deleted", "plain")
	c := s.Dial()
	c.Expect("SET extend:long v EX 7200", rig.OK, "SET extend:forever v", rig.OK, "DEL extend:deleted", ":0",
		"SET extend:cold v EX 60", rig.OK, "SET plain v EX 60", rig.OK, "GET plain", rig.Bulk("v"))
	r.Ask("SET extend:due v EX 60")
	r.Ask("HSET extend:hash f v")
	r.Ask("EXPIRE extend:hash 60")
	c.Expect("GET extend:due", rig.Bulk("v"), "HGET extend:hash f", rig.Bulk("v"))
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
	r.Ask("ACL SETUSER app on >pw ~* +@all")
	relay := redistest.StartRelay(t, r.Addr)
	for change, want := range map[string]int{"DEL extend:k": -2, "PERSIST extend:k": -1, "EXPIRE extend:k 7200": 119 * minute} {
		r.Ask("SET extend:k v EX 60")
		s := start(t, relay.Addr, usualRules, "extend:k")
		c := s.Dial()
		c.Expect("AUTH app pw", rig.OK)
		s.JoinLane(c)
		checks, scripts := r.Servers[0].Calls("pexpire"), r.Servers[0].Calls("evalsha")
		release := relay.Hold("app", redistest.ToClient)
		c.SendPipeline("STRLEN extend:k")
		redistest.Eventually(t, "the client's rights are checked", func() bool { return r.Servers[0].Calls("pexpire") > checks })
		r.Ask(change)
		release()
		redistest.Eventually(t, "the script runs", func() bool { return r.Servers[0].Calls("evalsha") > scripts })
		s.Stop()
		if got := r.pttl("extend:k"); got < want || want < 0 && got != want || s.stats().Extended > 0 {
			t.Errorf("after %s the PTTL is %d", change, got)
		}
	}
}

func TestSidecarsShareTheLimitOfOneValue(t *testing.T) {
	r := single(t)
	a, b := r.sidecar("limited:k"), r.sidecar("limited:k")
	r.Ask("SET limited:k v EX 60")
	a.Dial().Expect("GET limited:k", rig.Bulk("v"))
	a.awaitEvent("extended", "limited:k", "by 30s, which reaches the limit")
	a.Stop()

	scripts := r.Servers[0].Calls("evalsha")
	b.Dial().Expect("GET limited:k", rig.Bulk("v"))
	redistest.Eventually(t, "the other sidecar tries", func() bool { return r.Servers[0].Calls("evalsha") > scripts })
	if got := r.pttl("limited:k"); got <= minute || got > minute*3/2 || a.stats().ExtendLimits != 1 {
		t.Fatalf("the PTTL is %d, with %+v", got, a.stats())
	}

	r.Ask("SET limited:k new EX 60")
	r.awaitTTLOver("limited:k", minute)
}

func TestAKeyThatHasCooledIsLeftToExpire(t *testing.T) {
	r := single(t)
	s := r.sidecar()
	c := s.Dial()
	redistest.Eventually(t, "the key is extended again and again", func() bool {
		c.SendPipeline(slices.Repeat([]string{"SET cooling:k v NX PX 400"}, 100)...)
		c.ExpectNext(make([]string, 100)...)
		return s.stats().Extended >= 3
	})
	redistest.Eventually(t, "the key expires", func() bool { return r.pttl("cooling:k") == -2 })
}

func TestAKeyIsExtendedOnlyForAClientThatCouldDoSoItself(t *testing.T) {
	r := single(t)
	r.Ask("ACL SETUSER reader on >pw ~* +@read +ping")
	r.Ask("ACL SETUSER writer on >pw ~extend:* +@all")
	r.Ask("SET extend:k v EX 60")
	s := r.sidecar("extend:k")
	reader, writer := s.Dial(), s.Dial()
	reader.Expect("AUTH reader pw", rig.OK, "GET extend:k", rig.Bulk("v"))
	s.awaitEvent("stampede-fallback", "extend:k", "NOPERM")
	if got := r.pttl("extend:k"); got > minute {
		t.Fatalf("the PTTL is %d", got)
	}
	writer.Expect("AUTH writer pw", rig.OK)
	always(t, writer, "GET extend:k", rig.Bulk("v"), func() bool { return r.pttl("extend:k") > minute })
}
