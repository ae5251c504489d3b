package fleet

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"heatsink/detector"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestAnOverrideStopsMergingEverywhereAndAfterARestart(t *testing.T) {
	t.Parallel()
	const readers, reads = 20, 50
	redis, dir := redistest.Start(t), t.TempDir()
	here, there := join(t, redis.Addr), join(t, redis.Addr, "--state-dir", dir)
	reply := here.API(`PUT /overrides {"overrides": [{"match": "*", "threshold": 1}, {"match": "cart:* ", "cache": false, "merge": false}]}`)
	rig.Contains(t, reply, `{"match":"cart:*","cache":false,"merge":false}`)
	there.Eventually("the overrides to arrive", func() bool { return overridden(there) })
	there.Stop()

	alone := start(t, redis.Addr, "--state-dir", dir)
	alone.PinKeys("cart:7")
	alone.Client()
	before := redis.Calls("strlen")
	rig.AtOnce(t, readers, []string{alone.Addr}, func(_ int, c *redistest.Conn) {
		for range reads {
			c.Do("STRLEN", "cart:7")
		}
	})
	rig.Expect(t, "reads that reached Redis", redis.Calls("strlen")-before, readers*reads)
	rig.Expect(t, "its action", alone.Listed("cart:7").Action, "none")
}

func TestPrewarmSaysFirstHowManyFitAndSendsNoMore(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := start(t, redis.Addr, "--connect-timeout", "1m")
	var list strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&list, "%d\r", i)
	}
	out, err := tryCommand(t, s, list.String(), "prewarm -")
	first, _, _ := strings.Cut(out, "\n")
	rig.Expect(t, "the first line", first, "the list has 20000 keys, and at most 4096 fit")
	rig.Contains(t, out, "4096 of 20000 keys are hot for 1h0m0s; 4096 of the first 4096 missing in Redis")
	rig.Contains(t, err.Error(), "15904 keys are not hot")
	rig.Between(t, redis.Calls("exists"), detector.MaxPushed, detector.MaxPushed+10) // the sidecar has questions of its own
}

func TestKeysAreNotMadeHotInADatabaseThatRedisLacks(t *testing.T) {
	rig.OnBoth(t, func(t *testing.T, redis *rig.Redis) {
		s := redis.Start()
		for _, request := range []string{`POST /pins {"key": "k", "db": 99}`, `POST /prewarm {"keys": ["k"], "db": 99}`} {
			response := s.TryAPI(request)
			rig.Expect(t, request, response.Status, http.StatusBadRequest)
			rig.Contains(t, response.Body, "Redis has no database 99")
		}
		rig.Expect(t, "hot keys", s.Stats().HotKeys, 0)
		if redis.Cluster == nil {
			s.API(`POST /pins {"key": "k", "db": 15}`)
			redis.Servers[0].Stop()
			s.API(`POST /pins {"key": "during an outage", "db": 15}`)
		}
	})
}
