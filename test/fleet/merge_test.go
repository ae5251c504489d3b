package fleet

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"heatsink/internal/config/rules"
	"heatsink/internal/control/events"
	"heatsink/internal/testutil/redistest"
)

// putOverrides is the request that sets an override for each match.
func putOverrides(matches ...string) string {
	var list []string
	for _, match := range matches {
		list = append(list, fmt.Sprintf(`{"match": %q, "cache": false}`, match))
	}
	return `PUT /overrides {"overrides": [` + strings.Join(list, ",") + `]}`
}

func TestChangesMadeAtTwoSidecarsWhileRedisHangsAreAllKept(t *testing.T) {
	t.Parallel()
	redis, other := redistest.Start(t), redistest.Start(t)
	fleet := joinMany(t, 3, redis.Addr, "--fleet-url", other.Addr, "--connect-timeout", "1s")
	api(t, fleet[0], `POST /pins {"key": "gone"}`)
	api(t, fleet[0], putOverrides("x", "gone", "y"))
	everywhere(t, fleet, "the first changes", func(s *sidecar) bool { return pins(s) == "gone" && overridden(s) })

	other.Freeze()
	var changing sync.WaitGroup
	for _, c := range []struct {
		at     int
		change string
	}{
		{0, `POST /pins {"key": "a"}`}, {0, putOverrides("first", "x", "gone", "y")}, {0, `POST /prewarm {"keys": ["sale:a"]}`},
		{1, `POST /pins {"key": "b"}`}, {1, putOverrides("x", "y", "last")}, {1, `POST /prewarm {"keys": ["sale:b"]}`},
		{2, `DELETE /pins {"key": "gone"}`},
	} {
		changing.Go(func() { accepted(t, fleet[c.at], c.change) })
	}
	changing.Wait()
	other.Thaw()
	everywhere(t, append(fleet, join(t, redis.Addr, "--fleet-url", other.Addr)), "every change", func(s *sidecar) bool {
		return pins(s) == "a b" && overrides(s) == "first x y last" && hot("sale:a")(s) && hot("sale:b")(s)
	})
}

func TestAChangeAtANewSidecarAfterAFlushKeepsTheRest(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	relay := redistest.StartRelay(t, redis.Addr)
	old := join(t, redis.Addr, "--fleet-url", relay.Addr)
	for i := range 60 {
		api(t, old, fmt.Sprintf(`POST /pins {"key": "k%d"}`, i))
	}
	api(t, old, putOverrides("old"))
	release := relay.Hold(redistest.All, redistest.ToServer) // so that it puts nothing back yet
	redis.Do("FLUSHALL")

	s := start(t, redis.Addr, "--fleet", "shop")
	api(t, s, `POST /pins {"key": "new"}`)
	api(t, s, putOverrides("new"))
	release()
	everywhere(t, []*sidecar{old, s}, "every change", func(s *sidecar) bool { return len(s.Pins()) == 61 && len(s.Rules().Overrides()) == 2 })
}

func TestARemovalIsNotUndoneByAnOldStateFile(t *testing.T) {
	t.Parallel()
	redis, dir := redistest.Start(t), t.TempDir()
	a, b := join(t, redis.Addr), join(t, redis.Addr, "--state-dir", dir)
	for _, change := range []string{`POST /pins {"key": "gone"}`, `POST /prewarm {"keys": ["gone"]}`, putOverrides("gone"), `PUT /mode {"mode": "active"}`} {
		api(t, b, change)
	}
	b.Stop()
	for _, change := range everyChange {
		api(t, a, change)
	}
	redis.Do("FLUSHALL")
	b = join(t, redis.Addr, "--state-dir", dir)
	everywhere(t, []*sidecar{b, a, join(t, redis.Addr)}, "the later changes hold", hasEveryChange)
}

func TestOfTwoPutsWithOneETagAtTwoSidecarsOneWins(t *testing.T) {
	t.Parallel()
	fleet := joinMany(t, 2, redistest.Start(t).Addr)
	tag := request(t, fleet[0], "GET /overrides").etag
	for round := range 20 {
		var replies [2]response
		var putting sync.WaitGroup
		for i, s := range fleet {
			putting.Go(func() { replies[i] = request(t, s, putOverrides(fmt.Sprint(round, ":", i)), "If-Match: "+tag) })
		}
		putting.Wait()
		expect(t, "the two statuses", replies[0].status+replies[1].status, http.StatusOK+http.StatusPreconditionFailed)
		tag = replies[0].etag + replies[1].etag // a refusal has none
	}
}

func TestAMergePastTheLimitSaysWhatItDropped(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	fleet := joinMany(t, 2, redis.Addr)
	var full []string
	for i := range rules.MaxOverrides {
		full = append(full, fmt.Sprint("k", i))
	}
	redis.Do("ACL", "SETUSER", "default", "-@scripting")
	accepted(t, fleet[0], putOverrides(full...))
	accepted(t, fleet[1], putOverrides("late"))
	redis.Do("ACL", "SETUSER", "default", "+@scripting")

	everywhere(t, fleet, "the earlier ones are in force", func(s *sidecar) bool { return overrides(s) == strings.Join(full, " ") })
	told := func(s *sidecar) bool {
		return recorded(events.Fleet, "late", "dropped from overrides")(s) && s.Logs.FilterMessageSnippet("exceed a limit").Len() == 1
	}
	expect(t, "a sidecar tells of it", told(fleet[0]) || told(fleet[1]), true)
}

func TestChangesReachTheFleetWhileRedisIsFull(t *testing.T) {
	onBoth(t, func(t *testing.T, addr string, servers []*redistest.Server) {
		fleet := joinMany(t, 2, addr)
		awaitListeners(t, 2, servers...)
		for _, s := range servers {
			s.Do("CONFIG", "SET", "maxmemory-policy", "noeviction")
			s.Do("CONFIG", "SET", "maxmemory", "1")
		}
		contains(t, fleet[0].Dial().Do("SET", "k", "v"), "-OOM")
		for _, change := range append(everyChange, `POST /evict {"keys": ["k"]}`) {
			api(t, fleet[0], change)
		}
		everywhere(t, fleet, "the eviction arrives", recorded(events.Evicted, "k", ""))
		everywhere(t, fleet, "every change arrives", hasEveryChange)
		expect(t, "a late joiner has them", hasEveryChange(join(t, addr)), true)

		for _, s := range servers {
			s.Do("FLUSHALL")
		}
		everywhere(t, []*sidecar{join(t, addr)}, "they are put back after a loss", hasEveryChange)
	})
}

func TestTheModeReachesTheFleetWhileRedisRefusesWrites(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	fleet := joinMany(t, 2, redis.Addr)
	allow := refuseWrites(redis)
	accepted(t, fleet[0], `PUT /mode {"mode": "observe"}`)
	everywhere(t, fleet, "the switch is passed on", observing)

	fleet[0].Stop()
	allow()
	redistest.Eventually(t, "another sidecar stores it", func() bool { return redis.Do("HGET", home+"state", "mode") == redistest.Bulk(`"observe"`) })
}

func TestItemsThatRedisEvictsArePutBack(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--maxmemory-policy", "allkeys-random")
	s := join(t, redis.Addr)
	for _, change := range everyChange {
		api(t, s, change)
	}
	redis.Do("CONFIG", "SET", "maxmemory", "1")
	redistest.Eventually(t, "the state is evicted", func() bool { return redis.Do("EXISTS", home+"state") == ":0\r\n" })
	redis.Do("CONFIG", "SET", "maxmemory", "0")
	everywhere(t, []*sidecar{join(t, redis.Addr)}, "a late joiner gets them", hasEveryChange)
}
