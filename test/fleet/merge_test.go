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
	"heatsink/internal/testutil/rig"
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
	fleet[0].API(`POST /pins {"key": "gone"}`)
	fleet[0].API(putOverrides("x", "gone", "y"))
	fleet.Everywhere("the first changes", func(s *sidecar) bool { return pins(s) == "gone" && overridden(s) })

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
		changing.Go(func() { accepted(t, fleet[c.at].Ports, c.change) })
	}
	changing.Wait()
	other.Thaw()
	append(fleet, join(t, redis.Addr, "--fleet-url", other.Addr)).Everywhere("every change", func(s *sidecar) bool {
		return pins(s) == "a b" && overrides(s) == "first x y last" && hot("sale:a")(s) && hot("sale:b")(s)
	})
}

func TestAChangeAtANewSidecarAfterAFlushKeepsTheRest(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	relay := redistest.StartRelay(t, redis.Addr)
	old := join(t, redis.Addr, "--fleet-url", relay.Addr)
	for i := range 60 {
		old.API(fmt.Sprintf(`POST /pins {"key": "k%d"}`, i))
	}
	old.API(putOverrides("old"))
	release := relay.Hold(redistest.All, redistest.ToServer) // so that it puts nothing back yet
	redis.Do("FLUSHALL")

	s := start(t, redis.Addr, "--fleet", "shop")
	s.API(`POST /pins {"key": "new"}`)
	s.API(putOverrides("new"))
	release()
	rig.Fleet{old, s}.Everywhere("every change", func(s *sidecar) bool { return len(s.Pins()) == 61 && len(s.Rules().Overrides()) == 2 })
}

func TestARemovalIsNotUndoneByAnOldStateFile(t *testing.T) {
	t.Parallel()
	redis, dir := redistest.Start(t), t.TempDir()
	a, b := join(t, redis.Addr), join(t, redis.Addr, "--state-dir", dir)
	for _, change := range []string{`POST /pins {"key": "gone"}`, `POST /prewarm {"keys": ["gone"]}`, putOverrides("gone"), `PUT /mode {"mode": "active"}`} {
		b.API(change)
	}
	b.Stop()
	for _, change := range everyChange {
		a.API(change)
	}
	redis.Do("FLUSHALL")
	b = join(t, redis.Addr, "--state-dir", dir)
	rig.Fleet{b, a, join(t, redis.Addr)}.Everywhere("the later changes hold", hasEveryChange)
}

func TestOfTwoPutsWithOneETagAtTwoSidecarsOneWins(t *testing.T) {
	t.Parallel()
	fleet := joinMany(t, 2, redistest.Start(t).Addr)
	tag := fleet[0].TryAPI("GET /overrides").Header.Get("ETag")
	for round := range 20 {
		var replies [2]rig.Response
		var putting sync.WaitGroup
		for i, s := range fleet {
			putting.Go(func() { replies[i] = s.TryAPI(putOverrides(fmt.Sprint(round, ":", i)), "If-Match: "+tag) })
		}
		putting.Wait()
		rig.Expect(t, "the two statuses", replies[0].Status+replies[1].Status, http.StatusOK+http.StatusPreconditionFailed)
		tag = replies[0].Header.Get("ETag") + replies[1].Header.Get("ETag") // a refusal has none
	}
}

func TestAMergePastTheLimitSaysWhatItDropped(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Do("ACL", "SETUSER", "away", "on", ">secret", "~*", "&*", "+@all")
	fleet := rig.Fleet{join(t, redis.Addr, "--fleet-url", "redis://away:secret@"+redis.Addr), join(t, redis.Addr)}
	var full []string
	for i := range rules.MaxOverrides {
		full = append(full, fmt.Sprint("k", i))
	}
	redis.Do("ACL", "SETUSER", "away", "-@scripting")
	accepted(t, fleet[0].Ports, putOverrides(full...))
	fleet[1].API(putOverrides("late")) // it reads the fleet's clock, so this is later however slow replies are
	redis.Do("ACL", "SETUSER", "away", "+@scripting")

	fleet.Everywhere("the earlier ones are in force", func(s *sidecar) bool { return overrides(s) == strings.Join(full, " ") })
	told := func(s *sidecar) bool {
		return recorded(events.Fleet, "late", "dropped from overrides")(s) && s.Logs.FilterMessageSnippet("exceed a limit").Len() == 1
	}
	rig.Expect(t, "a sidecar tells of it", told(fleet[0]) || told(fleet[1]), true)
}

func TestChangesReachTheFleetWhileRedisIsFull(t *testing.T) {
	rig.OnBoth(t, func(t *testing.T, redis *rig.Redis) {
		fleet := joinMany(t, 2, redis.Addr)
		awaitListeners(t, 2, redis.Servers...)
		for _, s := range redis.Servers {
			s.Do("CONFIG", "SET", "maxmemory-policy", "noeviction")
			s.Do("CONFIG", "SET", "maxmemory", "1")
		}
		rig.Contains(t, fleet[0].Dial().Do("SET", "k", "v"), "-OOM")
		for _, change := range append(everyChange, `POST /evict {"keys": ["k"]}`) {
			fleet[0].API(change)
		}
		fleet.Everywhere("the eviction arrives", recorded(events.Evicted, "k", ""))
		fleet.Everywhere("every change arrives", hasEveryChange)
		rig.Expect(t, "a late joiner has them", hasEveryChange(join(t, redis.Addr)), true)

		for _, s := range redis.Servers {
			s.Do("FLUSHALL")
		}
		rig.Fleet{join(t, redis.Addr)}.Everywhere("they are put back after a loss", hasEveryChange)
	})
}

func TestTheModeReachesTheFleetWhileRedisRefusesWrites(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	fleet := joinMany(t, 2, redis.Addr)
	allow := refuseWrites(redis)
	accepted(t, fleet[0].Ports, `PUT /mode {"mode": "observe"}`)
	fleet.Everywhere("the switch is passed on", observing)

	fleet[0].Stop()
	allow()
	redistest.Eventually(t, "another sidecar stores it", func() bool { return redis.Do("HGET", home+"state", "mode") == redistest.Bulk(`"observe"`) })
}

func TestItemsThatRedisEvictsArePutBack(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--maxmemory-policy", "allkeys-random")
	s := join(t, redis.Addr)
	for _, change := range everyChange {
		s.API(change)
	}
	redis.Do("CONFIG", "SET", "maxmemory", "1")
	redistest.Eventually(t, "the state is evicted", func() bool { return redis.Do("EXISTS", home+"state") == ":0\r\n" })
	redis.Do("CONFIG", "SET", "maxmemory", "0")
	rig.Fleet{join(t, redis.Addr)}.Everywhere("a late joiner gets them", hasEveryChange)
}
