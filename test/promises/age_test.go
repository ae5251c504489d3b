package promises

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
)

// outage is a way for Redis to fall silent with every connection still open.
type outage struct {
	name  string
	begin func(*rig) (end func())
}

func outages() []outage {
	return []outage{
		{"frozen", func(r *rig) func() { r.redis.Freeze(); return r.redis.Thaw }},
		{"black-holed", func(r *rig) func() { return r.relay.BlackHole(redistest.All) }},
	}
}

// heatExpiring caches k with a TTL, and returns a time by which that has run out.
func (r *rig) heatExpiring(c *redistest.Conn) (expired time.Time) {
	r.t.Helper()
	for ttl := shortAge; ; ttl *= 2 {
		r.run(c, fmt.Sprint("SET k old PX ", ttl.Milliseconds()))
		expired = time.Now().Add(ttl + 2*time.Millisecond) // Redis counts whole milliseconds
		if r.heat(c, "GET k") == bulk("old") {
			return expired
		}
	}
}

func TestSilentRedisEndsHitsAtMaxAge(t *testing.T) {
	t.Parallel()
	for _, o := range outages() {
		t.Run(o.name, func(t *testing.T) {
			t.Parallel()
			r := start(t, "--max-age", shortAge.String())
			c := r.client("SET k old")
			r.heat(c, "GET k")
			end := o.begin(r)
			time.Sleep(shortAge)
			send(c, "GET k")
			r.expectSilence(c)
			end()
			r.expectNext(c, bulk("old"))
		})
	}
}

func TestSilentRedisEndsHitsAtTheTTL(t *testing.T) {
	t.Parallel()
	for _, o := range outages() {
		t.Run(o.name, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			c := r.client()
			r.heat(c, "GET warm")
			defer r.relay.Hold(listener, redistest.ToClient)()
			expired := r.heatExpiring(c)
			end := o.begin(r)
			time.Sleep(time.Until(expired))
			send(c, "GET k")
			r.expectSilence(c)
			end()
			r.expectNext(c, null)
		})
	}
}

func TestUnannouncedExpiryEndsHits(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.run(r.direct, "DEBUG SET-ACTIVE-EXPIRE 0")
	c := r.client()
	time.Sleep(time.Until(r.heatExpiring(c)))
	r.expect(c, "GET k", null)
}

// The reader keeps asking, so that refills are tried all the while.
func TestChangeThatIsNotHeardOfShowsByMaxAge(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name   string
		silent []string
		change []string
		want   string
	}{
		{"listener silent", []string{listener}, []string{"SET k new"}, bulk("new")},
		{"listener and fill silent", []string{listener, fill}, []string{"SET k new"}, bulk("new")},
		{"databases swapped", nil, []string{"SWAPDB 0 1"}, null},
		{"command revoked", nil, []string{"ACL SETUSER ann -get"}, "-NOPERM"},
		{"key revoked", nil, []string{"ACL SETUSER ann resetkeys ~other"}, "-NOPERM"},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			r := start(t, "--max-age", shortAge.String())
			r.run(r.direct, "SET k old", "ACL SETUSER ann on >secret ~* +@all")
			c := r.client("AUTH ann secret")
			r.heat(c, "GET k")
			for _, mark := range test.silent {
				defer r.relay.BlackHole(mark)()
			}
			r.run(r.direct, test.change...)
			keepReading(c, shortAge)
			r.expect(c, "GET k", test.want)
		})
	}
}

// keepReading repeats GET k, at a modest pace, for at least d.
func keepReading(c *redistest.Conn, d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(2 * time.Millisecond) {
		do(c, "GET k")
	}
}

func TestAgeCountsFromWhenTheFillWasSent(t *testing.T) {
	t.Parallel()
	r := start(t, "--max-age", shortAge.String())
	c := r.client("SET k old")
	r.heat(c, "GET warm")
	defer r.relay.Hold(listener, redistest.ToClient)()
	release := r.holdFillOf(c, "k")
	r.run(r.direct, "SET k new")
	time.Sleep(shortAge)
	release()
	r.heat(c, "GET behind")
	r.expect(c, "GET k", bulk("new"))
}

// holdFillOf returns once Redis has answered a fill of key, and the answer is held.
func (r *rig) holdFillOf(c *redistest.Conn, key string) (release func()) {
	r.t.Helper()
	before := r.redis.Calls("pttl")
	release = r.relay.Hold(fill, redistest.ToClient)
	r.eventually("Redis to answer a fill", func() bool {
		do(c, "GET "+key)
		return r.redis.Calls("pttl") >= before+2
	})
	return release
}

func TestLosingATrackingConnectionEndsItsEntries(t *testing.T) {
	t.Parallel()
	for _, mark := range []string{listener, fill} {
		t.Run(mark, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			c := r.client("SET k old")
			r.heat(c, "GET k")
			release := r.relay.Hold(listener, redistest.ToClient)
			r.run(r.direct, "SET k new")
			r.relay.Cut(mark)
			r.await(c, "GET k", bulk("new"))
			release()

			r.heat(c, "GET k")
			r.run(r.direct, "SET k newer")
			r.await(c, "GET k", bulk("newer"))
		})
	}
}

func TestRefusedTrackingLeavesMaxAgeAndSaysSo(t *testing.T) {
	t.Parallel()
	r := start(t, "--max-age", shortAge.String())
	r.run(r.direct, "SET k old", "ACL SETUSER ann on >secret ~* +@all -client")
	c := r.client("AUTH ann secret")
	r.heat(c, "GET k")
	if s := r.status().Tracking; s.State != "off" || !strings.Contains(s.Reason, "NOPERM") {
		t.Errorf("the status says %+v", s)
	}
	r.run(r.direct, "SET k new")
	keepReading(c, shortAge)
	r.expect(c, "GET k", bulk("new"))

	r.heat(c, "GET k")
	r.run(c, eval("redis.call('set','k','scripted')", "0"))
	r.expect(c, "GET k", bulk("scripted"))
	time.Sleep(time.Until(r.heatExpiring(c)))
	r.expect(c, "GET k", null)
}

func TestRefusedPTTLCachesNothingAndSaysSo(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.run(r.direct, "SET k v EX 1000", "ACL SETUSER ann on >secret ~* +@all -pttl")
	c := r.client("AUTH ann secret")
	r.expectNoHits(c, "GET k", bulk("v"))
	r.awaitReason("k", "PTTL")
	r.expectNoHits(c, "GET k", bulk("v"))
}

// Redis announces only the first change after a read, and names no database.
func TestEveryWriteMadeElsewhereIsHeardInEveryDatabase(t *testing.T) {
	t.Parallel()
	r := start(t)
	c := r.client("SELECT 3")
	for i := range 3 {
		r.heat(c, "GET k")
		r.run(r.direct, "SELECT 0", "SET k unrelated", "SELECT 3", fmt.Sprint("SET k ", i))
		r.await(c, "GET k", bulk(fmt.Sprint(i)))
	}
	r.run(c, "SET k own")
	r.heat(c, "GET k")
	r.run(r.direct, "SET k after")
	r.await(c, "GET k", bulk("after"))
	r.heat(c, "GET k")
	r.run(r.direct, "FLUSHALL")
	r.await(c, "GET k", null)
	if s := r.status().Tracking; s.State != "on" {
		t.Errorf("the status says %+v", s)
	}
}

// The hot key is written first, so it is the oldest unless refills touch it.
func TestHotKeySurvivesLRUEviction(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--maxmemory-policy", "allkeys-lru", "--maxmemory-samples", "64")
	r := startOn(t, redis, "--max-age", shortAge.String())
	c := r.client("SET k v")
	r.heat(c, "GET k")
	keepReading(c, time.Second) // the resolution of Redis's LRU clock
	r.run(r.direct, "DEBUG POPULATE 2000 cold 4000")
	r.eventually("the cold keys to be idler than the hot one", func() bool {
		keepReading(c, 20*time.Millisecond)
		return r.number(do(r.direct, "OBJECT IDLETIME cold:1999")) > r.number(do(r.direct, "OBJECT IDLETIME k"))
	})

	_, memory, _ := strings.Cut(do(r.direct, "INFO memory"), "used_memory:")
	used, _, _ := strings.Cut(memory, "\n")
	r.run(r.direct, fmt.Sprint("CONFIG SET maxmemory ", r.number(used)-4<<20))
	r.eventually("Redis to evict", func() bool { return r.number(do(r.direct, "DBSIZE")) < 1400 })
	r.expect(r.direct, "GET k", bulk("v"))
}
