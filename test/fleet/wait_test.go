package fleet

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"heatsink/internal/control/events"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

// startCutOff starts a sidecar that hears nothing from the fleet's Redis until release.
func startCutOff(t *testing.T, redis *redistest.Server, flags ...string) (s *sidecar, release func()) {
	relay := redistest.StartRelay(t, redis.Addr)
	release = relay.Hold(redistest.All, redistest.ToServer)
	return start(t, redis.Addr, append([]string{"--fleet", "shop", "--fleet-url", relay.Addr, "--connect-timeout", "1s"}, flags...)...), release
}

func TestAMemberObservesUntilItKnowsTheFleetsMode(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"active", "observe"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			redis, dir := redistest.Start(t), t.TempDir()
			s := join(t, redis.Addr, "--state-dir", dir)
			command(t, s, "mode active")
			s.Stop()
			command(t, join(t, redis.Addr), "mode "+mode)

			s, release := startCutOff(t, redis, "--state-dir", dir)
			read(t, "k", 500, s)
			expect(t, "the key is hot, and is not filled", hot("k")(s) && s.Stats().Fills == 0, true)
			contains(t, api(t, s, "GET /status"), `"mode":"observe"`, `"awaiting_mode":true`)
			expect(t, "the event", recorded(events.Fleet, "", "observing until")(s), true)
			expect(t, "the log", s.Logs.FilterMessageSnippet("observing until").Len(), 1)

			release()
			everywhere(t, []*sidecar{s}, "the wait ends", recorded(events.Mode, "", mode))
			contains(t, api(t, s, "GET /status"), `"mode":"`+mode, `"awaiting_mode":false`)
		})
	}
}

func TestAClientThatCameDuringTheWaitGetsAWarmStart(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Do("SET", "k", "v")
	api(t, join(t, redis.Addr), `POST /pins {"key": "k"}`)
	s, release := startCutOff(t, redis)
	conn := s.Dial()
	s.JoinLane(conn)
	release()
	awaitEntries(t, s, 2)
	firstReadHits(t, s, conn, redistest.Bulk("v"), "GET", "k")
}

func TestAnOperatorEndsTheWait(t *testing.T) {
	t.Parallel()
	s, _ := startCutOff(t, redistest.Start(t))
	accepted(t, s, `PUT /mode {"mode": "active"}`)
	expect(t, "waiting", awaitingMode(s), false)
	s.Heat(s.Dial(), "GET", "k")
}

func TestKeysAreLoadedAndStockIsSoldDuringTheWait(t *testing.T) {
	t.Parallel()
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "row") }))
	t.Cleanup(origin.Close)
	config := sidecartest.ConfigFile(t, `
origins: {shop: {url: "`+origin.URL+`"}}
rules:
  - {match: "title:<id>", load: {origin: shop, path: "/<id>", ttl: 1h}}
  - {match: stock, stock: 4}`)
	redis := redistest.Start(t)
	redis.Do("SET", "stock", "1000000")
	active := join(t, redis.Addr, "--config", config)
	api(t, active, `POST /pins {"key": "stock"}`)
	conn := active.Dial()
	redistest.Eventually(t, "the stock is in buckets", func() bool {
		conn.Do("HEATSINK.TAKE", "stock", "1")
		return active.Stats().Counters.Keys > 0
	})

	s, _ := startCutOff(t, redis, "--config", config)
	conn = s.Dial()
	expect(t, "a take", conn.Do("HEATSINK.TAKE", "stock", "1"), ":1\r\n")
	expect(t, "a key under a load rule", conn.Do("GET", "title:1"), redistest.Bulk("row"))
	expect(t, "waiting", awaitingMode(s), true)
}

func TestTheModeIsLearntFromARedisThatRefusesWrites(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	api(t, join(t, redis.Addr), putOverrides("k"))
	refuseWrites(redis)
	s := start(t, redis.Addr, "--fleet", "shop")
	everywhere(t, []*sidecar{s}, "it is active", not(observing))
	expect(t, "its overrides", overrides(s), "k")
}

func TestTheObserveFlagOutlastsAnEarlierModeThatIsPutBackAfterAFlush(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	relay := redistest.StartRelay(t, redis.Addr)
	old := join(t, redis.Addr, "--fleet-url", relay.Addr)
	command(t, old, "mode active")
	release := relay.Hold(redistest.All, redistest.ToServer)
	redis.Do("FLUSHALL")
	s := start(t, redis.Addr, "--fleet", "shop", "--observe")
	everywhere(t, []*sidecar{s}, "it has read the empty store", inTouch)

	release()
	redistest.Eventually(t, "the mode is put back", func() bool { return redis.Do("HGET", home+"state", "mode") == redistest.Bulk(`"active"`) })
	api(t, old, `POST /pins {"key": "later"}`)
	everywhere(t, []*sidecar{s}, "a later change has come", hot("later"))
	expect(t, "observing", observing(s), true)
}
