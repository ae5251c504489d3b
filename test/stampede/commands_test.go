package stampede

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const throttled = "-THROTTLED"

func TestJitterSpreadsTheTTLsThatClientsSet(t *testing.T) {
	r := single(t)
	s := r.sidecar()
	c := s.Dial()
	const ttl, keys = 1_000_000, 20
	commands := []string{
		"SET %s v EX 1000", "set %s v xx px 1000000", "SETEX %s 1000 v", "PSETEX %s 1000000 v",
		"EXPIRE %s 1000", "PEXPIRE %s 1000000", "GETEX %s EX 1000", "GETEX %s PX 1000000",
	}
	for i, command := range commands {
		var ttls []int
		for n := range keys {
			key := fmt.Sprint("jitter:", i, ":", n)
			c.Expect("SET "+key+" v", rig.OK)
			c.Ask(fmt.Sprintf(command, key))
			ttls = append(ttls, r.pttl(key))
		}
		if least, most := slices.Min(ttls), slices.Max(ttls); least < ttl-minute/6 || most > ttl*3/2 || most-least < ttl/10 {
			t.Errorf("%s: PTTLs are from %d to %d", command, least, most)
		}
	}
	s.awaitEvent("jitter", "jitter:0:0", "50%")
	if got := s.stats().Jittered; got != uint64(keys*len(commands)) {
		t.Errorf("counted %d", got)
	}

	large := strings.Repeat("v", 200_000)
	c.SendPipeline("MULTI", "HSET jitter:hash f v", "PEXPIRE jitter:hash 4000000000000", "EXEC", "SET jitter:large "+large+" PX 4000000000000")
	c.ExpectNext(rig.OK, "+QUEUED", "+QUEUED", "*2", rig.OK)
	if r.pttl("jitter:hash") <= 4e12 || r.pttl("jitter:large") <= 4e12 || r.Ask("GET jitter:large") != rig.Bulk(large) {
		t.Error("a transaction or a large value got no jitter")
	}
}

func TestJitterChangesNoReplyAndNoOtherTTL(t *testing.T) {
	r := single(t)
	s := r.sidecar()
	c, direct := s.Dial(), redistest.Dial(t, r.Addr)
	direct.Expect("SELECT 1", rig.OK)
	for _, command := range []string{
		"SET jitter:k v EX 0", "SET jitter:k v EX -5", "SET jitter:k v EX soon", "SET jitter:k v EX", "SETEX jitter:k 9223372036854775807 v",
		"SET jitter:k v", "TTL jitter:k", "EXPIRE jitter:k 0", "EXISTS jitter:k", "SET jitter:k v EXAT 1", "EXISTS jitter:k",
		"SET jitter:huge " + strings.Repeat("v", 3<<20) + " EX 60", "SET plain v EX 60",
	} {
		if got, want := c.Ask(command), direct.Ask(command); got != want {
			t.Errorf("%.40s: got %q, want %q", command, got, want)
		}
	}
	if got := r.pttl("plain"); got > minute || s.stats().Jittered != 0 {
		t.Errorf("the PTTL without a rule is %d, with %+v", got, s.stats())
	}
}

func TestARateLimitCapsWhatReachesRedis(t *testing.T) {
	r := single(t)
	s := r.sidecar()
	c, began, passed := s.Dial(), time.Now(), 0
	c.SendPipeline(slices.Repeat([]string{"HINCRBY rate:k f 1"}, 40)...)
	for range 40 {
		if reply := c.Read(); !strings.HasPrefix(reply, throttled) {
			passed++
		}
	}
	if most := 2 + int(2*time.Since(began).Seconds()); passed < 2 || passed > most {
		t.Errorf("%d commands passed, want from 2 to %d", passed, most)
	}
	if got := r.Ask("HGET rate:k f"); got != rig.Bulk(fmt.Sprint(passed)) || int(s.stats().Throttled) != 40-passed {
		t.Errorf("Redis ran %q of them, with %+v", got, s.stats())
	}
	s.awaitEvent("throttled", "rate:k", "over 2")
	c.Expect("SET rate:other v", rig.OK, "WATCH rate:k", rig.OK, "UNWATCH", rig.OK)
	c.Await("HGET rate:k f", "$")
}

func TestAThrottledCommandFailsItsWholeTransaction(t *testing.T) {
	r := single(t)
	c := r.sidecar().Dial()
	c.SendPipeline(slices.Concat([]string{"MULTI", "SET plain v"}, slices.Repeat([]string{"INCR rate:k"}, 30), []string{"EXEC"})...)
	c.ExpectNext(rig.OK, "+QUEUED", "+QUEUED", "+QUEUED")
	c.ExpectNext(append(make([]string, 27), throttled, "-EXECABORT")...)
	if got := r.Ask("EXISTS plain rate:k"); got != ":0\r\n" {
		t.Errorf("part of it ran: %q", got)
	}
}

func TestLocalHitsAreFreeOfTheRateLimit(t *testing.T) {
	r := single(t)
	s := start(t, r.Addr, `rules: [{match: k, rate_limit: 1, max_age: 1h}]`, "k")
	c := s.Dial()
	r.Ask("SET k v")
	s.Heat(c, "GET", "k")
	c.Await("TTL k", throttled)
	c.SendPipeline(slices.Repeat([]string{"GET k"}, 500)...)
	c.ExpectNext(slices.Repeat([]string{rig.Bulk("v")}, 500)...)
}
