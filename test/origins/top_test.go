package origins

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/control/state"
	"heatsink/internal/feature/load"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// topRule is a rule under which no key turns hot.
func topRule(prewarm string) string {
	return `
  - {match: "title:<id>", load: {TITLE, ttl: 1h}, prewarm: {` + prewarm + `}, threshold: 1000000}`
}

func ids(first, last int) (all []int) {
	for id := first; id <= last; id++ {
		all = append(all, id)
	}
	return all
}

// zipf draws n of the ids 1 to keys, by Zipf's law with an exponent of 1.
func zipf(seed uint64, keys, n int) []int {
	sums, sum := make([]float64, keys), 0.0
	for i := range sums {
		sum += 1 / float64(i+1)
		sums[i] = sum
	}
	random, drawn := rand.New(rand.NewPCG(seed, 0)), make([]int, n)
	for i := range drawn {
		rank, _ := slices.BinarySearch(sums, random.Float64()*sum)
		drawn[i] = rank + 1
	}
	return drawn
}

// readTitles reads each id so many times.
func readTitles(c *redistest.Conn, times int, ids []int) {
	for chunk := range slices.Chunk(slices.Repeat(ids, times), 100) {
		var raw strings.Builder
		for _, id := range chunk {
			raw.WriteString(redistest.Encode("GET", fmt.Sprint("title:", id)))
		}
		c.SendRaw(raw.String())
		for range chunk {
			c.Read()
		}
	}
}

func onTitles(name string, ids []int) []string {
	command := []string{name}
	for _, id := range ids {
		command = append(command, fmt.Sprint("title:", id))
	}
	return command
}

// inRedis counts the ids whose titles Redis has, past the sidecars.
func (r *shop) inRedis(ids []int) int {
	return redistest.Number(r, r.redis.Do(onTitles("EXISTS", ids)...))
}

// awaitRestored waits until every sidecar has seen that Redis was emptied, and is done.
func (r *shop) awaitRestored(sidecars ...*rig.Sidecar) {
	r.Helper()
	for _, s := range sidecars {
		redistest.Eventually(r, "the most read keys are loaded", func() bool {
			return s.Logs.FilterMessageSnippet("most read").Len() > 0 && progress(s).State == load.Done
		})
		s.Logs.TakeAll()
	}
}

func TestTheMostReadKeysServeMostReadsAfterRedisRestartsEmpty(t *testing.T) {
	t.Parallel()
	onSQL(t, func(r *shop) {
		const keys, top, sample = 5000, 1500, 10_000
		r.fill(keys)
		s := r.sidecar(topRule(fmt.Sprint("top: ", top)))
		fill := []string{"MSET"} // which spares the test the first load of each key
		for _, id := range ids(1, keys) {
			fill = append(fill, fmt.Sprint("title:", id), "old")
		}
		r.redis.Do(fill...)
		readTitles(s.Dial(), 1, zipf(1, keys, 20_000))

		r.redis.Servers[0].Restart()
		// Each wait is bounded, and a busy machine needs more than one for all the loads.
		for loaded := 50; loaded <= top; loaded += 50 {
			redistest.Eventually(r, "keys are loaded", func() bool { return redistest.Number(r, r.redis.Do("DBSIZE")) >= loaded })
		}
		r.awaitRestored(s)
		found := r.inRedis(zipf(2, keys, sample))
		r.Logf("%.1f%% of the next reads find their key; the loads took %v", 100*float64(found)/sample, progress(s).Elapsed)
		rig.Between(r, found, sample*75/100, sample)
		rig.Equal(r, r.inRedis(ids(1, keys)), top)
		rig.Equal(r, r.redis.Ask("GET title:1"), rig.Bulk("post 1"))
		rig.Equal(r, progress(s).Keys, top)
		rig.Equal(r, progress(s).Tally, load.Tally{Loaded: top})
	})
}

func TestReadsOfEveryKindCountAndWritesDoNot(t *testing.T) {
	r := onWeb(t)
	r.fill(9)
	s := r.sidecar(topRule("top: 3"))
	c := s.Dial()
	for range 50 {
		c.ExpectPipeline("MGET title:2 other", "*2", "MULTI", rig.OK, "STRLEN title:3", "+QUEUED", "EXEC", "*1", "SET title:6 mine", rig.OK)
	}
	readTitles(c, 40, []int{5})
	c.ExpectPipeline("SELECT 2", rig.OK)
	readTitles(c, 50, []int{4})

	r.redis.Do("FLUSHALL")
	r.awaitRestored(s)
	rig.Equal(r, r.inRedis(ids(2, 3)), 2)
	rig.Equal(r, r.inRedis(ids(4, 9)), 0)
	rig.Equal(r, progress(s).Loaded, 3)
	redistest.Dial(r, r.redis.Addr).ExpectPipeline("SELECT 2", rig.OK, "GET title:4", rig.Bulk("post 4"))
}

func TestReadsThatTheCacheAnswersCount(t *testing.T) {
	r, dir := onWeb(t), t.TempDir()
	s := r.sidecar(strings.Replace(topRule("top: 1"), "1000000", "5", 1), "--state-dir", dir)
	c, reads := s.Dial(), 0
	redistest.Eventually(r, "the cache has answered most reads", func() bool {
		readTitles(c, 50, []int{1})
		reads += 50
		return int(s.Traffic().CommandsCache) > reads*3/4
	})
	s.Stop()
	saved, err := state.Dir(dir).MostRead()
	if err != nil || len(saved) != 1 || saved[0].Weight < 0.9*float64(reads) {
		t.Errorf("%d reads left %v, %v", reads, saved, err)
	}
}

func TestIdsThatAreAbsentOrFailDoNotKeepOthersOut(t *testing.T) {
	r := onWeb(t)
	r.fill(30)
	failing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/title/666" {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		r.web.ServeHTTP(w, request)
	}))
	t.Cleanup(failing.Close)
	config := strings.Replace(r.config(topRule("top: 21")), r.web.URL, failing.URL, 1)
	s := rig.Start(t, r.redis.Addr, rig.Config(t, config))
	r.awaitReady(s)
	c := s.Dial()
	for range 5 {
		readTitles(c, 1, []int{666})
		readTitles(c, 1, ids(101, 130))
	}
	readTitles(c, 3, ids(1, 20))
	readTitles(c, 1, ids(1000, 1600)) // a scan, of more ids than the list has room for

	r.redis.Do("FLUSHALL")
	r.awaitRestored(s)
	rig.Equal(r, r.inRedis(ids(1, 20)), 20)
	rig.Equal(r, progress(s).Failed, 1)
	rig.Equal(r, progress(s).Keys, 21+progress(s).Absent)
}

func TestTheMostReadKeysWaitForAnOriginThatIsDown(t *testing.T) {
	r := onWeb(t)
	r.fill(40)
	s := r.sidecar(topRule("top: 40"))
	readTitles(s.Dial(), 1, ids(1, 40))
	r.setDown(true)
	r.redis.Do("FLUSHALL")
	redistest.Eventually(r, "the failure shows", func() bool { return strings.Contains(progress(s).Problem, "origin shop") })
	r.setDown(false)
	c := s.Dial()
	redistest.Eventually(r, "the breaker has closed", func() bool { return c.Do("GET", "title:40") == rig.Bulk("post 40") })
	r.awaitRestored(s)
	rig.Equal(r, r.inRedis(ids(1, 40)), 40)
}

func TestTheListOutlastsAReload(t *testing.T) {
	r := onWeb(t)
	r.fill(9)
	path := rig.ConfigFile(r, r.config(topRule("top: 2")))
	s := rig.Start(r, r.redis.Addr, "--config", path)
	r.awaitReady(s)
	readTitles(s.Dial(), 1, []int{1, 2, 3, 4, 5, 2, 3, 4})
	r.rewrite(s, path, r.config(topRule("top: 3")))
	r.redis.Do("FLUSHALL")
	r.awaitRestored(s)
	rig.Equal(r, r.inRedis(ids(2, 4)), 3)
	rig.Equal(r, r.inRedis(ids(1, 9)), 3)
}

func TestTheListOutlastsARestartOfTheSidecarAndOfRedis(t *testing.T) {
	for _, end := range []string{"stop", "kill"} {
		t.Run(end, func(t *testing.T) {
			r, dir := onWeb(t), t.TempDir()
			r.fill(9)
			rule, reads := topRule("top: 3"), []int{1, 2, 3, 4, 5, 2, 3, 4}
			if end == "stop" {
				s := r.sidecar(rule, "--state-dir", dir)
				readTitles(s.Dial(), 1, reads)
				s.Stop()
			} else {
				p := rig.Spawn(r, r.redis.Addr, r.flags(rule, "--state-dir", dir)...)
				readTitles(redistest.Dial(r, p.Addr), 1, append(reads, 6))
				redistest.Eventually(r, "the last read is saved", func() bool {
					saved, _ := state.Dir(dir).MostRead()
					return len(saved) == 6
				})
				p.Kill()
			}
			r.sidecar(usual, "--state-dir", dir).Stop() // rules without top leave the file alone

			r.redis.Servers[0].Restart()
			r.sidecar(rule, "--state-dir", dir)
			rig.Equal(r, r.inRedis(ids(2, 4)), 3)
			rig.Equal(r, r.inRedis(ids(1, 9)), 3)
		})
	}
}

func TestEachSidecarLoadsItsOwnListAndNoKeyIsLoadedTwice(t *testing.T) {
	r := onWeb(t)
	r.fill(100)
	rule := topRule("top: 40")
	idle, a, b := r.sidecar(rule), r.sidecar(rule), r.sidecar(rule)
	readTitles(a.Dial(), 1, ids(1, 40))
	readTitles(b.Dial(), 1, ids(21, 60))
	for _, empty := range []func(){r.redis.Servers[0].Restart, func() {
		r.redis.Do(onTitles("DEL", ids(1, 60))...)
		idle.TryAPI("POST /origins/prewarm")
	}} {
		before := r.queries()
		empty()
		r.awaitRestored(a, b)
		rig.Equal(r, r.inRedis(ids(1, 100)), 60)
		rig.Equal(r, r.queries()-before, 2*60)
	}
}

func TestAListGivesWayToAnotherSidecarsMostReadKeys(t *testing.T) {
	r := onWeb(t)
	r.fill(600)
	rule, dir := topRule("IDS, top: 5"), t.TempDir()
	busy := r.sidecar(topRule("top: 5"), "--state-dir", dir)
	readTitles(busy.Dial(), 1, ids(596, 600))
	busy.Stop()
	r.redis.Servers[0].Restart()

	firstBatch, mostRead := r.web.hold("/title/256"), r.web.hold("/title/600")
	fresh := r.start(rule)
	firstBatch.await()
	busy = r.start(rule, "--state-dir", dir)
	mostRead.await()
	firstBatch.open()
	redistest.Eventually(r, "the first batch is loaded", func() bool { return progress(fresh).Loaded >= 256 })
	// The holder of the turn sends no GET meanwhile, and the list two for each look at it.
	gets := r.redis.Calls("get")
	redistest.Eventually(r, "the list has looked again", func() bool { return r.redis.Calls("get") >= gets+6 })
	rig.Equal(r, r.inRedis(ids(257, 595)), 0)

	mostRead.open()
	r.awaitReady(fresh, busy)
	rig.Equal(r, progress(busy).Tally, load.Tally{Loaded: 5})
	rig.Equal(r, progress(fresh).Tally, load.Tally{Loaded: 595, Present: 5})
}

func TestAListGivesWayToTheSidecarsOwnMostReadKeys(t *testing.T) {
	r := onWeb(t)
	r.fill(300)
	firstBatch, secondBatch := r.web.hold("/title/256"), r.web.hold("/title/257")
	s := r.start(topRule("IDS, top: 1"))
	firstBatch.await()
	readTitles(s.Dial(), 1, []int{300})
	r.redis.Ask("DEL title:300")
	s.TryAPI("POST /origins/prewarm")
	firstBatch.open()
	secondBatch.await()
	rig.Equal(r, s.Logs.FilterMessageSnippet("1 keys, most read: 1 loaded").Len(), 1)
	secondBatch.open()
	r.awaitReady(s)
	rig.Equal(r, progress(s).Keys, 1+300)
}

func TestOnePrimaryThatIsEmptiedGetsItsMostReadKeys(t *testing.T) {
	r := onWeb(t).clustered()
	r.fill(60)
	s := r.sidecar(topRule("top: 30"))
	readTitles(s.Dial(), 1, ids(1, 30))
	r.redis.Cluster.Servers[2].Do("FLUSHALL")
	r.awaitRestored(s)
	rig.Equal(r, r.stored(60), 30)
	rig.Between(r, progress(s).Loaded, 1, 29)
}

func TestAddingTopKeepsTheMarkOfAFinishedList(t *testing.T) {
	r := onWeb(t)
	digest := sha256.Sum256([]byte(`["title:<id>" "shop" "" "/ids"]`))
	r.redis.Ask(fmt.Sprintf("SET heatsink:prewarm:v1:%x:{3560} done", digest[:8]))
	r.sidecar(topRule("IDS, top: 5"))
	rig.Equal(r, r.queries(), 0)
}
