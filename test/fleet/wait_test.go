package fleet

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"heatsink/internal/control/events"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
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
			rig.Expect(t, "the key is hot, and is not filled", hot("k")(s) && s.Stats().Fills == 0, true)
			rig.Contains(t, s.API("GET /status"), `"mode":"observe"`, `"awaiting_mode":true`)
			rig.Expect(t, "the event", recorded(events.Fleet, "", "observing until")(s), true)
			rig.Expect(t, "the log", s.Logs.FilterMessageSnippet("observing until").Len(), 1)

			release()
			rig.Fleet{s}.Everywhere("the wait ends", recorded(events.Mode, "", mode))
			rig.Contains(t, s.API("GET /status"), `"mode":"`+mode, `"awaiting_mode":false`)
		})
	}
}

func TestAClientThatCameDuringTheWaitGetsAWarmStart(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Do("SET", "k", "v")
	join(t, redis.Addr).API(`POST /pins {"key": "k"}`)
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
	accepted(t, s.Ports, `PUT /mode {"mode": "active"}`)
	rig.Expect(t, "waiting", awaitingMode(s), false)
	s.Heat(s.Dial(), "GET", "k")
}

func TestKeysAreLoadedAndStockIsSoldDuringTheWait(t *testing.T) {
	t.Parallel()
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "row") }))
	t.Cleanup(origin.Close)
	config := rig.ConfigFile(t, `
origins: {shop: {url: "`+origin.URL+`"}}
rules:
  - {match: "title:<id>", load: {origin: shop, path: "/<id>", ttl: 1h}}
  - {match: stock, stock: 4}`)
	redis := redistest.Start(t)
	redis.Do("SET", "stock", "1000000")
	active := join(t, redis.Addr, "--config", config)
	active.API(`POST /pins {"key": "stock"}`)
	conn := active.Dial()
	redistest.Eventually(t, "the stock is in buckets", func() bool {
		conn.Do("HEATSINK.TAKE", "stock", "1")
		return active.Stats().Counters.Keys > 0
	})

	s, _ := startCutOff(t, redis, "--config", config)
	conn = s.Dial()
	rig.Expect(t, "a take", conn.Do("HEATSINK.TAKE", "stock", "1"), ":1\r\n")
	rig.Expect(t, "a key under a load rule", conn.Do("GET", "title:1"), redistest.Bulk("row"))
	rig.Expect(t, "waiting", awaitingMode(s), true)
}

func TestTheModeIsLearntFromARedisThatRefusesWrites(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	join(t, redis.Addr).API(putOverrides("k"))
	refuseWrites(redis)
	s := start(t, redis.Addr, "--fleet", "shop")
	rig.Fleet{s}.Everywhere("it is active", not(observing))
	rig.Expect(t, "its overrides", overrides(s), "k")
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
	rig.Fleet{s}.Everywhere("it has read the empty store", inTouch)

	release()
	redistest.Eventually(t, "the mode is put back", func() bool { return redis.Do("HGET", home+"state", "mode") == redistest.Bulk(`"active"`) })
	old.API(`POST /pins {"key": "later"}`)
	rig.Fleet{s}.Everywhere("a later change has come", hot("later"))
	rig.Expect(t, "observing", observing(s), true)
}
