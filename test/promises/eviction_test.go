package promises

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// With a log factor of 0, Redis's LFU counter is the number of accesses.
func TestRedisCountsHitsForItsLFU(t *testing.T) {
	t.Parallel()
	lfu := []string{"--maxmemory-policy", "allkeys-lfu", "--lfu-log-factor", "0", "--lfu-decay-time", "0"}
	for name, upstream := range map[string]func(*testing.T) string{
		"one server": func(t *testing.T) string { return redistest.Start(t, lfu...).Addr },
		"a user with selectors": func(t *testing.T) string {
			redis := redistest.Start(t, lfu...)
			if redis.AtLeast(7, 0) {
				redis.Do("ACL", "SETUSER", "default", "resetkeys", "~[ab]", "(+@all ~[cde])")
			}
			return redis.Addr
		},
		"cluster": func(t *testing.T) string { return rig.Cluster(t, 2, 0, lfu...).Servers[0].Addr },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := sidecarOn(t, upstream(t), "--threshold", "1", "--max-age", "1h")
			c, reads := r.Client(), []string{"GET a", "GET b", "GET c", "MGET d e"}
			for _, key := range "abcde" {
				c.Run("SET " + string(key) + " v")
			}
			least := map[string]int{}
			for _, read := range reads {
				r.Heat(c, redistest.Words(read)...)
				for _, key := range redistest.Words(read)[1:] {
					least[key] = min(redistest.Number(r.T, c.Ask("OBJECT FREQ "+key))+100, 255)
				}
			}
			for range 100 {
				c.Run(reads...)
			}
			if strings.Contains(name, "selectors") { // whose first report is refused
				r.Eventually("a report", func() bool { return r.Traffic().HitReports > 0 })
				r.Eventually("a report for each key", func() bool { c.Run(reads...); return r.Traffic().HitReports > 10 })
				for range 100 {
					c.Run(reads...)
				}
			}
			for key, want := range least {
				r.Eventually("the hits of "+key+" to count", func() bool { return redistest.Number(r.T, c.Ask("OBJECT FREQ "+key)) >= want })
			}
		})
	}
}

func TestRedisCountsOneHitForItsLRU(t *testing.T) {
	t.Parallel()
	r := start(t)
	c := r.Client("SELECT 3", "SET k v")
	r.Heat(c, "GET", "k")
	idle := func() int { return redistest.Number(r.T, c.Ask("OBJECT IDLETIME k")) }
	r.Eventually("the key to be idle", func() bool { return idle() >= 2 })
	if _, hit := r.Hit(c, "GET", "k"); !hit {
		t.Fatal("no hit")
	}
	r.Eventually("the hit to count", func() bool { return idle() < 2 })
}

func TestReasonNamesTheCacheSizeWhenHotKeysDoNotFit(t *testing.T) {
	redistest.Slow(t, "thousands of rounds")
	t.Parallel()
	const keys = 400
	r := start(t, "--cache-size", "1MiB", "--threshold", "1")
	c, reads := r.Client(), make([]string, keys)
	for i := range reads {
		r.direct.Run(fmt.Sprint("SET k", i, " ", strings.Repeat("v", 10_000)))
		reads[i] = fmt.Sprint("GET k", i)
	}
	for range 20 { // enough for those that do not fit to run out of credit
		c.Run(reads...)
	}
	blamed := 0
	for _, k := range r.Keys() {
		if strings.Contains(k.Reason, "cache-size") {
			blamed++
		} else if k.Reason != "" {
			t.Errorf("%s: %s", k.Key.Name, k.Reason)
		}
	}
	if blamed < keys/2 {
		t.Errorf("the reason names cache-size for %d keys", blamed)
	}
}
