package origins

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"heatsink/internal/feature/load"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const prewarming = `
  - {match: "title:<id>", load: {TITLE, ttl: 1h}, prewarm: {IDS}, threshold: 5}`

// stored counts the posts 1 to n that are in Redis with their titles.
func (r *shop) stored(n int) (found int) {
	for id := 1; id <= n; id++ {
		if r.redis.Ask(fmt.Sprint("GET title:", id)) == rig.Bulk(fmt.Sprint("post ", id)) {
			found++
		}
	}
	return found
}

func progress(s *rig.Sidecar) load.Progress {
	if all := s.Origins().Prewarms; len(all) > 0 {
		return all[0]
	}
	return load.Progress{}
}

func TestOneSidecarPrewarmsOnceAndOverwritesNothing(t *testing.T) {
	t.Parallel()
	onEach(t, func(r *shop) {
		const rows = 300
		r.fill(rows)
		r.redis.Ask("SET title:7 mine")
		a, b := r.start(prewarming), r.start(prewarming)
		r.awaitReady(a, b)
		rig.Equal(r, r.stored(rows), rows-1)
		rig.Equal(r, r.redis.Ask("GET title:7"), rig.Bulk("mine"))
		rig.Between(r, redistest.Number(r, r.redis.Ask("TTL title:1")), 3200, 3600)
		rig.Equal(r, r.queries(a, b), 1+2*(rows-1))
		if progress(a).Keys == 0 {
			a, b = b, a
		}
		rig.Equal(r, progress(a).Tally, load.Tally{Loaded: rows - 1, Present: 1})
		rig.Equal(r, progress(b), load.Progress{Match: "title:<id>", State: load.Done})

		r.redis.Ask("DEL title:1")
		late := r.sidecar(prewarming)
		rig.Equal(r, r.queries(a, b, late), 1+2*(rows-1))

		status := b.TryAPI("POST /origins/prewarm").Status
		rig.Equal(r, status, 200)
		redistest.Eventually(r, "it is done again on request", func() bool { return r.stored(1) == 1 })
	})
}

func TestReadinessWaitsForThePrewarmButNotPastItsTimeout(t *testing.T) {
	r := onWeb(t)
	r.fill(300)
	gate := r.web.hold("/title/300")
	s := r.start(prewarming)
	gate.await()
	var shown struct {
		Prewarm []struct {
			State        string
			Keys, Loaded int
		}
	}
	s.DecodeAPI("GET /origins", &shown)
	rig.Equal(r, fmt.Sprint(shown.Prewarm), "[{running 300 256}]")
	status := rig.Request(r, "GET "+s.AdminURL+"/readyz").Status
	rig.Equal(r, status, 503)
	s.Dial().ExpectPipeline("GET title:1", rig.Bulk("post 1"))

	impatient := r.sidecar(prewarming, "--prewarm-timeout", "50ms")
	redistest.Eventually(r, "it waits for the other's run", func() bool { return progress(impatient).State == load.Waiting })
	rig.Equal(r, s.Ready(), false)
	gate.open()
	r.awaitReady(s)
	events := s.TryAPI("GET /events").Body
	rig.Equal(r, strings.Contains(events, "300 keys: 300 loaded"), true)
}

func TestAPrewarmKeepsToItsRate(t *testing.T) {
	r := onWeb(t)
	r.fill(21)
	took := progress(r.sidecar(strings.Replace(prewarming, "IDS", "IDS, rate: 50", 1))).Elapsed
	if took < 390*time.Millisecond {
		r.Errorf("21 keys at 50 a second took %v", took)
	}
	rig.Equal(r, r.stored(21), 21)
}

func TestAPrewarmIsTakenOverFromASidecarThatIsKilled(t *testing.T) {
	r := onWeb(t)
	r.fill(300)
	r.timeout = "1s"
	gate := r.web.hold("/title/290")
	doomed := rig.Spawn(r, r.redis.Addr, r.flags(prewarming)...)
	gate.await()
	doomed.Kill()
	s := r.sidecar(prewarming)
	rig.Equal(r, r.stored(300), 300)
	rig.Between(r, progress(s).Loaded, 1, 300-256)
}

func TestAPrewarmIsTriedAgainAfterTheOriginWasDown(t *testing.T) {
	r := onWeb(t)
	r.setDown(true)
	s := r.start(prewarming)
	redistest.Eventually(r, "the failure shows", func() bool { return progress(s).Problem != "" })
	rig.Equal(r, s.Ready(), false)
	r.setDown(false)
	r.awaitReady(s)
	rig.Equal(r, r.stored(3), 3)
	rig.Equal(r, progress(s).Problem, "")
}

func TestARedisThatComesBackEmptyGetsTheListAndTheRecentlyHotKeys(t *testing.T) {
	t.Parallel()
	r := newShop(t, servers.Database(t, "sqlite"))
	r.fill(9)
	s := r.sidecar(strings.Replace(prewarming, "IDS", `query: "SELECT id FROM posts WHERE id <= 3"`, 1), "--hold", "0", "--window", "600ms")
	c := s.Dial()
	c.ExpectPipeline("GET title:8", rig.Bulk("post 8"))
	for _, kind := range []string{"promoted", "demoted"} {
		redistest.Eventually(r, "the key is "+kind, func() bool {
			for range 10 {
				if kind == "promoted" {
					c.Do("GET", "title:9")
				}
			}
			events := s.TryAPI("GET /events").Body
			return strings.Contains(events, kind)
		})
	}
	r.redis.Servers[0].Restart()
	redistest.Eventually(r, "the list is loaded", func() bool { return r.stored(3) == 3 })
	redistest.Eventually(r, "the hot key is loaded", func() bool { return r.redis.Ask("MGET title:8 title:9") == "*2\r\n"+rig.Null+rig.Bulk("post 9") })
	rig.Equal(r, s.Ready(), true)
}

func TestOnePrimaryThatIsEmptiedIsPrewarmedAgainEvenDuringARun(t *testing.T) {
	r := onWeb(t).clustered()
	r.fill(300)
	gate := r.web.hold("/title/300")
	s := r.start(prewarming)
	gate.await()
	r.redis.Cluster.Servers[1].Do("FLUSHALL")
	gate.open()
	r.awaitReady(s)
	size := func(s *redistest.Server) int { return strings.Count(s.Do("KEYS", "title:*"), "title:") }
	all := func() int {
		return size(r.redis.Cluster.Servers[0]) + size(r.redis.Cluster.Servers[1]) + size(r.redis.Cluster.Servers[2])
	}
	rig.Equal(r, all(), 300)

	r.redis.Cluster.Servers[2].Do("FLUSHALL")
	redistest.Eventually(r, "its keys are back", func() bool { return all() == 300 })
}

func TestAnOperatorsListIsLoaded(t *testing.T) {
	r := onWeb(t)
	r.redis.Ask("SET title:2 mine")
	body := r.sidecar(usual).TryAPI(`POST /prewarm {"keys": ["title:1", "title:2", "stats:1", "title:9", "other"]}`).Body
	if !strings.Contains(body, `"missing":2,"loaded":2`) || !strings.Contains(body, `["title:9","other"]`) {
		r.Error(body)
	}
	rig.Equal(r, r.redis.Ask("MGET title:1 title:2")+r.redis.Ask("HGET stats:1 views"), "*2\r\n"+rig.Bulk("post 1")+rig.Bulk("mine")+rig.Bulk("200"))
}

func TestAListGoesToItsRulesDatabase(t *testing.T) {
	r := onWeb(t)
	r.sidecar(strings.Replace(prewarming, "threshold: 5", "db: 3", 1))
	rig.Equal(r, r.stored(3), 0)
	c := redistest.Dial(r, r.redis.Addr)
	c.ExpectPipeline("SELECT 3", rig.OK, "GET title:1", rig.Bulk("post 1"), "FLUSHDB", rig.OK)
	redistest.Eventually(r, "it is loaded again", func() bool { return c.Do("GET", "title:1") == rig.Bulk("post 1") })
}
