package counters

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"heatsink/internal/control/admin"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

func TestOneHotCounterIsSpreadOverTheNodesAndExact(t *testing.T) {
	r := threeNodes(t, 0)
	var l load
	sidecars := []*sidecartest.Sidecar{r.sidecar(), r.sidecar(), r.sidecar()}
	for _, s := range sidecars {
		l.add(t, s.Addr, 4, "INCR", "likes:1")
	}
	for _, s := range sidecars {
		redistest.Eventually(t, "each sidecar splits", func() bool { return s.Stats().Counters.Increments > 0 })
	}
	for _, node := range r.servers {
		node.Do("CONFIG", "RESETSTAT")
	}
	l.await(t, 20000)
	l.stop()

	var commands [3]int
	for i, node := range r.servers {
		_, rest, _ := strings.Cut(node.Do("INFO", "stats"), "total_commands_processed:")
		commands[i] = number(t, strings.Fields(rest)[0])
	}
	t.Logf("commands by node: %v", commands)
	if all := commands[0] + commands[1] + commands[2]; 2*max(commands[0], commands[1], commands[2]) > all {
		t.Errorf("one node got more than half of %v", commands)
	}
	total := int(l.acked.Load())
	expect(t, sidecars[0].Dial(), "GET likes:1", bulk(total))
	r.awaitNothingStored()
	if got := r.likes(); got != total {
		t.Errorf("Redis has %d, want %d", got, total)
	}
}

func TestAReadThroughAnySidecarHasEveryAcknowledgedIncrement(t *testing.T) {
	onBoth(t, func(r *redis) {
		t, s := r.t, r.sidecar()
		other := sidecartest.Start(t, r.addr, flags(t, `rules: [{match: "likes:*", split: 2}]`)...)
		writer, reader := s.Dial(), other.Dial()
		expect(t, reader, "HELLO 3", "%")
		n, likes := split(t, s, writer, "INCR likes:1"), 3*split(t, s, writer, "HINCRBY likes:2 up 3")
		for range 30 {
			n, likes = n-4, likes+3
			expect(t, writer, "INCR likes:1", ":", "DECRBY likes:1 5", ":", "HINCRBY likes:2 up 3", ":")
			expect(t, reader, "GET likes:1", bulk(n), "HGET likes:2 up", bulk(likes), "MGET likes:1 none", "*2\r\n"+bulk(n)+"_")
		}
	})
}

func TestAPipelineKeepsItsOrderAroundSplitIncrements(t *testing.T) {
	onBoth(t, func(r *redis) {
		t, s := r.t, r.sidecar()
		c := s.Dial()
		expect(t, c, "SET hot v", ok)
		s.Heat(c, "GET", "hot")
		n := split(t, s, c, "INCR likes:1")
		var script []string
		for i := range 300 {
			n++
			script = append(script, "INCR likes:1", ":", "INCR other", integer(i+1), "GET hot", "$1\r\nv")
			if i%50 == 0 {
				script = append(script, "GET likes:1", bulk(n), "CLIENT SETNAME x", ok)
			}
		}
		expect(t, c, append(script, "GETSET likes:1 7", bulk(n), "INCR likes:1", ":", "GET likes:1", bulk(8))...)
	})
}

func TestEveryOtherCommandActsOnTheWholeValue(t *testing.T) {
	onBoth(t, func(r *redis) {
		t, s := r.t, r.sidecar()
		writer, c := s.Dial(), r.sidecar().Dial()
		for i, check := range []func(key string, n int){
			func(key string, _ int) { expect(t, c, "SET "+key+" 5", ok, "GET "+key, bulk(5)) },
			func(key string, _ int) { expect(t, c, "DEL "+key, integer(1), "EXISTS "+key, integer(0)) },
			func(key string, n int) {
				expect(t, c, "RENAME "+key+" {x}to", ok, "GET {x}to", bulk(n), "EXISTS "+key, integer(0))
			},
			func(key string, n int) { expect(t, c, "EXPIRE "+key+" 100", integer(1), "INCR "+key, integer(n+1)) },
			func(key string, n int) { expect(t, c, "EVAL return(redis.call('GET',KEYS[1])) 1 "+key, bulk(n)) },
			func(key string, n int) {
				expect(t, c, "MULTI", ok, "INCR "+key, "+QUEUED")
				n += split(t, s, writer, "INCR "+key)
				expect(t, c, "EXEC", "*1\r\n"+integer(n+1))
			},
			func(key string, n int) {
				expect(t, c, "WATCH "+key, ok, "GET "+key, bulk(n), "MULTI", ok, "DECR "+key, "+QUEUED", "EXEC", "*1\r\n"+integer(n-1))
			},
			func(key string, _ int) {
				expect(t, c, "WATCH "+key, ok)
				split(t, s, writer, "INCR "+key)
				expect(t, c, "MULTI", ok, "SET {x}other 1", "+QUEUED", "EXEC", "*-1")
			},
		} {
			key := fmt.Sprint("likes:{x}", i)
			check(key, split(t, s, writer, "INCR "+key))
		}
	})
}

func TestAWrongTypeOrNonIntegerGetsRedisError(t *testing.T) {
	r := single(t)
	s := r.sidecar()
	writer, other := s.Dial(), r.sidecar().Dial()

	split(t, s, writer, "INCR likes:1")
	expect(t, writer, "HINCRBY likes:1 f 1", "-WRONGTYPE", "INCRBY likes:1 x", "-ERR value is not an integer")
	expect(t, other, "SET likes:1 text", ok)
	for range 50 {
		expect(t, writer, "INCR likes:1", "-ERR value is not an integer", "INCR likes:1", "-ERR value is not an integer")
	}

	expect(t, writer, "HSET likes:2 title text", integer(1))
	split(t, s, writer, "HINCRBY likes:2 up 1")
	expect(t, writer, "HINCRBY likes:2 title 1", "-ERR hash value", "HINCRBY likes:2 title 1", "-ERR hash value")

	expect(t, writer, "SET likes:3 9223372036854775507", ok)
	for i := range 300 {
		expect(t, writer, "INCR likes:3", integer(9223372036854775508+i))
	}
	expect(t, writer, "INCR likes:3", "-ERR increment or decrement would overflow")
}

func TestALoneSidecarEstimatesExactly(t *testing.T) {
	r := single(t)
	s := r.sidecar()
	c := s.Dial()
	expect(t, c, "SELECT 3", ok, "SET likes:1 1000", ok)
	n := 1000 + 2*split(t, s, c, "INCRBY likes:1 2")
	for range 200 {
		n += 2
		expect(t, c, "INCRBY likes:1 2", integer(n))
	}
	expect(t, c, "GET likes:1", bulk(n), "SELECT 0", ok, "GET likes:1", "$-1")
}

func TestADirectReaderCatchesUpWhileTheKeyStaysSplit(t *testing.T) {
	r := single(t)
	s := r.sidecar()
	c := s.Dial()
	n := split(t, s, c, "INCR likes:1") + split(t, s, c, "INCR likes:1")
	redistest.Eventually(t, "the key has it all", func() bool {
		expect(t, c, "INCRBY likes:1 0", ":", "INCRBY likes:1 0", ":")
		return r.likes() == n
	})
	awaitReport(t, s, c, "INCRBY likes:1 0", admin.ActionSplit, "")
}

func TestWithoutInvalidationReadsAreCachedAndAtMostMaxAgeBehind(t *testing.T) {
	r := single(t)
	s := r.sidecar("--hold", "1m")
	c := s.Dial()
	n := split(t, s, c, "INCR views:1")
	redistest.Eventually(t, "a read after an increment is a hit", func() bool {
		n += split(t, s, c, "INCR views:1")
		_, hit := s.Hit(c, "GET", "views:1")
		return hit
	})
	time.Sleep(time.Second)
	expect(t, c, "GET views:1", bulk(n))
}

func TestAKeyThatCannotBeSplitIsMergedAndSaysWhy(t *testing.T) {
	for reason, setup := range map[string][]string{
		"has a TTL":          {"SET likes:1 0 EX 1000"},
		"may evict":          {"CONFIG SET maxmemory-policy allkeys-lru"},
		"may not run script": {"ACL SETUSER app on >pw ~likes:* +@all", "AUTH app pw"},
		"NOAUTH":             {"AUTH pw"},
	} {
		t.Run(reason, func(t *testing.T) {
			var args []string
			if reason == "NOAUTH" { // the sidecar has no credentials of its own
				args = []string{"--requirepass", "pw"}
			}
			s := single(t, args...).sidecar()
			c := s.Dial()
			for _, command := range setup {
				expect(t, c, command, ok)
			}
			n := awaitReport(t, s, c, "INCR likes:1", admin.ActionMerged, reason)
			expect(t, c, "INCR likes:1", integer(n+1), "GET likes:1", bulk(n+1), "DEL likes:1", integer(1))
			if split := s.Stats().Counters.Increments; split > 0 {
				t.Errorf("%d increments were split", split)
			}
		})
	}
}

func TestSplittingStepsAsideForReadsAtAnotherSidecar(t *testing.T) {
	r := single(t)
	s, reader := r.sidecar(), r.sidecar().Dial()
	c := s.Dial()
	n := split(t, s, c, "INCR likes:1")
	redistest.Eventually(t, "the key is held whole", func() bool {
		n++
		expect(t, c, "INCR likes:1", ":")
		for range 10 {
			expect(t, reader, "GET likes:1", bulk(n))
		}
		return len(r.keys(r.servers[0], "heatsink:whole:*")) > 0
	})
	n += awaitReport(t, s, c, "INCR likes:1", admin.ActionMerged, "would cost Redis more than it saves")
	if got := r.likes(); got != n {
		t.Errorf("Redis has %d of %d", got, n)
	}
}

func TestSplittingStepsAsideForCommandsThatNeedTheWholeValue(t *testing.T) {
	r := single(t)
	s := sidecartest.Start(t, r.addr, flags(t, `rules: [{match: "likes:*", split: 64}]`)...) // which are dear to gather
	c, other := s.Dial(), r.sidecar().Dial()
	redistest.Eventually(t, "the sidecar gives up", func() bool {
		for range 10 {
			expect(t, c, "INCR likes:1", ":")
		}
		if s.Stats().Counters.Keys > 0 {
			expect(t, other, "STRLEN likes:1", ":")
		}
		return slices.ContainsFunc(s.Keys(), func(k admin.KeyReport) bool { return strings.Contains(k.Reason, "more than it saves") })
	})
}

func TestAUserWithoutTheKeyCannotUseItsSubKeys(t *testing.T) {
	r := single(t)
	s := r.sidecar()
	allowed, c := s.Dial(), s.Dial()
	expect(t, c, "ACL SETUSER app on >pw ~heatsink:* +@all", ok, "AUTH app pw", ok, "PING", "+PONG")
	n := split(t, s, allowed, "INCR likes:1")
	for range 20 {
		n++
		expect(t, allowed, "INCR likes:1", ":")
		expect(t, c, "INCR likes:1", "-NOPERM", "INCR likes:1", "-NOPERM", "GET likes:1", "-NOPERM")
	}
	expect(t, allowed, "GET likes:1", bulk(n))
}

func TestChangingTheRuleOrModeOrStoppingLosesNothing(t *testing.T) {
	r := single(t)
	path := sidecartest.ConfigFile(t, usualRules)
	s := sidecartest.Start(t, r.addr, flags(t, "", "--config", path)...)
	c, n := s.Dial(), 0
	reload := func(rules string) {
		if err := os.WriteFile(path, []byte(rules), 0o600); err != nil {
			t.Fatal(err)
		}
		s.Reload()
	}
	setMode := func(mode admin.Mode) {
		if err := s.SetMode(t.Context(), mode); err != nil {
			t.Fatal(err)
		}
	}
	for _, change := range []struct {
		name     string
		do, undo func()
	}{
		{"fewer shards", func() { reload(`rules: [{match: "likes:*", split: 2}]`) }, func() {}},
		{"no rule", func() { reload("") }, func() { reload(usualRules) }},
		{"observe", func() { setMode(admin.ModeObserve) }, func() { setMode(admin.ModeActive) }},
		{"stop", s.Stop, func() {}},
	} {
		n += split(t, s, c, "INCR likes:1")
		change.do()
		if got, left := r.likes(), append(r.subKeys(), r.keys(r.servers[0], "heatsink:counter:*")...); got != n || len(left) > 0 {
			t.Fatalf("%s: Redis has %d of %d, and %q", change.name, got, n, left)
		}
		if change.name != "stop" { // a mark that crosses the removal takes a sidecar to remove
			r.awaitNothingStored()
		}
		change.undo()
	}
}

func TestAFullRedisStillServesReadsAndDeletes(t *testing.T) {
	r := single(t)
	s := r.sidecar()
	c := s.Dial()
	n := split(t, s, c, "INCR likes:1")
	r.servers[0].Do("CONFIG", "SET", "maxmemory", "1")
	expect(t, c, "GET likes:1", bulk(n), "DEL likes:1", integer(1))
}

func TestALaterFormatIsRefusedAndLeftAlone(t *testing.T) {
	r := single(t)
	s := r.sidecar()
	c := s.Dial()
	split(t, s, c, "INCR likes:1")
	record := r.keys(r.servers[0], "heatsink:counter:*")[0]
	r.servers[0].Do("HSET", record, "v", "3")
	if got := do(c, "GET likes:1"); !strings.Contains(got, "later version") {
		t.Errorf("got %q", got)
	}
	expect(t, c, "MULTI", ok, "SET likes:1 0", "+QUEUED", "EXEC", "-ERR", "PING", "+PONG")
}
