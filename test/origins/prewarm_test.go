package origins

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"heatsink/internal/feature/load"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

const prewarming = `
  - {match: "title:<id>", load: {TITLE, ttl: 1h}, prewarm: {IDS}, threshold: 5}`

// stored counts the posts 1 to n that are in Redis with their titles.
func (r *rig) stored(n int) (found int) {
	for id := 1; id <= n; id++ {
		if r.direct(fmt.Sprint("GET title:", id)) == bulk(fmt.Sprint("post ", id)) {
			found++
		}
	}
	return found
}

func progress(s *sidecartest.Sidecar) load.Progress {
	if all := s.Origins().Prewarms; len(all) > 0 {
		return all[0]
	}
	return load.Progress{}
}

func TestOneSidecarPrewarmsOnceAndOverwritesNothing(t *testing.T) {
	t.Parallel()
	onEach(t, func(r *rig) {
		const rows = 300
		r.fill(rows)
		r.direct("SET title:7 mine")
		a, b := r.start(prewarming), r.start(prewarming)
		r.eventually("both are ready", func() bool { return a.Ready() && b.Ready() })
		equal(r, r.stored(rows), rows-1)
		equal(r, r.direct("GET title:7"), bulk("mine"))
		between(r, r.number(r.direct("TTL title:1")), 3200, 3600)
		equal(r, r.queries(a, b), 1+2*(rows-1))
		if progress(a).Keys == 0 {
			a, b = b, a
		}
		equal(r, progress(a).Tally, load.Tally{Loaded: rows - 1, Present: 1})
		equal(r, progress(b), load.Progress{Match: "title:<id>", State: load.Done})

		r.direct("DEL title:1")
		late := r.sidecar(prewarming)
		equal(r, r.queries(a, b, late), 1+2*(rows-1))

		status, _ := r.api("POST", b.AdminURL+"/api/v1/origins/prewarm", "", nil)
		equal(r, status, 200)
		r.eventually("it is done again on request", func() bool { return r.stored(1) == 1 })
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
	r.api("GET", s.AdminURL+"/api/v1/origins", "", &shown)
	equal(r, fmt.Sprint(shown.Prewarm), "[{running 300 256}]")
	status, _ := r.api("GET", s.AdminURL+"/readyz", "", nil)
	equal(r, status, 503)
	r.expect(s.Dial(), "GET title:1", bulk("post 1"))

	impatient := r.sidecar(prewarming, "--prewarm-timeout", "50ms")
	r.eventually("it waits for the other's run", func() bool { return progress(impatient).State == load.Waiting })
	equal(r, s.Ready(), false)
	gate.open()
	r.eventually("the sidecar is ready", s.Ready)
	_, events := r.api("GET", s.AdminURL+"/api/v1/events", "", nil)
	equal(r, strings.Contains(events, "300 keys: 300 loaded"), true)
}

func TestAPrewarmKeepsToItsRate(t *testing.T) {
	r := onWeb(t)
	r.fill(21)
	took := progress(r.sidecar(strings.Replace(prewarming, "IDS", "IDS, rate: 50", 1))).Elapsed
	if took < 390*time.Millisecond {
		r.Errorf("21 keys at 50 a second took %v", took)
	}
	equal(r, r.stored(21), 21)
}

func TestAPrewarmIsTakenOverFromASidecarThatIsKilled(t *testing.T) {
	r := onWeb(t)
	r.fill(300)
	r.timeout = "1s"
	gate := r.web.hold("/title/290")
	doomed := sidecartest.Spawn(r, r.upstream, r.flags(prewarming)...)
	gate.await()
	doomed.Kill()
	s := r.sidecar(prewarming)
	equal(r, r.stored(300), 300)
	between(r, progress(s).Loaded, 1, 300-256)
}

func TestAPrewarmIsTriedAgainAfterTheOriginWasDown(t *testing.T) {
	r := onWeb(t)
	r.setDown(true)
	s := r.start(prewarming)
	r.eventually("the failure shows", func() bool { return progress(s).Problem != "" })
	equal(r, s.Ready(), false)
	r.setDown(false)
	r.eventually("the sidecar is ready", s.Ready)
	equal(r, r.stored(3), 3)
	equal(r, progress(s).Problem, "")
}

func TestARedisThatComesBackEmptyGetsTheListAndTheRecentlyHotKeys(t *testing.T) {
	t.Parallel()
	r := newRig(t, servers.Database(t, "sqlite"))
	r.fill(9)
	s := r.sidecar(strings.Replace(prewarming, "IDS", `query: "SELECT id FROM posts WHERE id <= 3"`, 1), "--hold", "0", "--window", "600ms")
	c := s.Dial()
	r.expect(c, "GET title:8", bulk("post 8"))
	for _, kind := range []string{"promoted", "demoted"} {
		r.eventually("the key is "+kind, func() bool {
			for range 10 {
				if kind == "promoted" {
					c.Do("GET", "title:9")
				}
			}
			_, events := r.api("GET", s.AdminURL+"/api/v1/events", "", nil)
			return strings.Contains(events, kind)
		})
	}
	r.redis.Restart()
	r.eventually("the list is loaded", func() bool { return r.stored(3) == 3 })
	r.eventually("the hot key is loaded", func() bool { return r.direct("MGET title:8 title:9") == "*2\r\n"+null+bulk("post 9") })
	equal(r, s.Ready(), true)
}

func TestOnePrimaryThatIsEmptiedIsPrewarmedAgainEvenDuringARun(t *testing.T) {
	r := onWeb(t).clustered()
	r.fill(300)
	gate := r.web.hold("/title/300")
	s := r.start(prewarming)
	gate.await()
	r.cluster.Servers[1].Do("FLUSHALL")
	gate.open()
	r.eventually("the sidecar is ready", s.Ready)
	size := func(s *redistest.Server) int { return strings.Count(s.Do("KEYS", "title:*"), "title:") }
	all := func() int {
		return size(r.cluster.Servers[0]) + size(r.cluster.Servers[1]) + size(r.cluster.Servers[2])
	}
	equal(r, all(), 300)

	r.cluster.Servers[2].Do("FLUSHALL")
	r.eventually("its keys are back", func() bool { return all() == 300 })
}

func TestAnOperatorsListIsLoaded(t *testing.T) {
	r := onWeb(t)
	r.direct("SET title:2 mine")
	_, body := r.api("POST", r.sidecar(usual).AdminURL+"/api/v1/prewarm", `{"keys": ["title:1", "title:2", "stats:1", "title:9", "other"]}`, nil)
	if !strings.Contains(body, `"missing":2,"loaded":2`) || !strings.Contains(body, `["title:9","other"]`) {
		r.Error(body)
	}
	equal(r, r.direct("MGET title:1 title:2")+r.direct("HGET stats:1 views"), "*2\r\n"+bulk("post 1")+bulk("mine")+bulk("200"))
}

func TestAListGoesToItsRulesDatabase(t *testing.T) {
	r := onWeb(t)
	r.sidecar(strings.Replace(prewarming, "threshold: 5", "db: 3", 1))
	equal(r, r.stored(3), 0)
	c := redistest.Dial(r, r.redis.Addr)
	r.expect(c, "SELECT 3", ok, "GET title:1", bulk("post 1"), "FLUSHDB", ok)
	r.eventually("it is loaded again", func() bool { return c.Do("GET", "title:1") == bulk("post 1") })
}
