package fleet

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/control/events"
	"heatsink/internal/testutil/redistest"
)

func TestAFlushedRedisGetsEverythingBackFromTheSidecars(t *testing.T) {
	onBoth(t, func(t *testing.T, addr string, servers []*redistest.Server) {
		fleet := joinMany(t, 2, addr)
		read(t, "busy", 60, fleet...)
		api(t, fleet[0], `POST /pins {"key": "pinned"}`)
		api(t, fleet[0], `PUT /overrides {"overrides": [{"match": "a", "cache": false}]}`)
		everywhere(t, fleet, "the key is hot", hot("busy"))

		for _, s := range servers {
			s.Do("SCRIPT", "FLUSH")
			s.Do("FLUSHALL")
		}
		redistest.Eventually(t, "the store is whole again", func() bool {
			return slices.ContainsFunc(servers, func(s *redistest.Server) bool {
				return s.Do("ZCARD", home+"hot") == ":1\r\n" && s.Do("ZCARD", home+"peers") == ":2\r\n" &&
					s.Do("HEXISTS", home+"state", "pins:v2")+s.Do("HEXISTS", home+"state", "overrides:v2") == ":1\r\n:1\r\n"
			})
		})
		late := join(t, addr)
		expect(t, "a late joiner has it all", hot("busy")(late) && hot("pinned")(late) && overridden(late), true)
		read(t, "next", 60, fleet...)
		everywhere(t, append(fleet, late), "another key turns hot", hot("next"))
	})
}

func TestRequestsAndLocalDetectionGoOnWithoutTheFleetsRedis(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct{ begin, end func(*redistest.Server) }{
		"lost": {(*redistest.Server).Stop, (*redistest.Server).Restart},
		"hung": {(*redistest.Server).Freeze, (*redistest.Server).Thaw},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis, other := redistest.Start(t), redistest.Start(t)
			fleet := joinMany(t, 2, redis.Addr, "--fleet-url", other.Addr, "--connect-timeout", "1s")
			a, b := fleet[0], fleet[1]
			api(t, a, `POST /pins {"key": "before"}`)
			everywhere(t, fleet, "the pin has come", hot("before"))

			fault.begin(other)
			conn := a.Dial()
			expect(t, "a write", conn.Do("SET", "local", "v"), "+OK\r\n")
			expect(t, "a cached read", a.Heat(conn, "GET", "local"), redistest.Bulk("v"))
			everywhere(t, fleet, "the loss is recorded", recorded(events.Fleet, "", "out of touch"))
			expect(t, "still ready, with its pin", a.Ready() && hot("before")(a), true)
			expect(t, "the peers", request(t, a, "GET /peers").status, http.StatusServiceUnavailable)
			keys, err := a.RecentlyHot(t.Context(), day)
			expect(t, "its own history comes with the error", len(keys) == 1 && err != nil, true)
			_, err = tryCommand(t, a, "", "mode observe")
			contains(t, err.Error(), "at this sidecar only")
			expect(t, "the switch acts here alone", observing(a) && !observing(b), true)

			fault.end(other)
			everywhere(t, fleet, "the sidecar is in touch", inTouch)
			everywhere(t, fleet, "the switch is passed on", observing)
			redistest.Eventually(t, "counts are summed again", func() bool {
				read(t, "after", 10, a)
				return hot("after")(b)
			})
			everywhere(t, []*sidecar{join(t, redis.Addr, "--fleet-url", other.Addr)}, "a late joiner gets the pin", hot("before"))
		})
	}
}

func TestReadinessWaitsForTheFleetButNotForEver(t *testing.T) {
	t.Parallel()
	redis, other := redistest.Start(t), redistest.Start(t)
	api(t, join(t, redis.Addr, "--fleet-url", other.Addr), `POST /pins {"key": "k"}`)
	relay := redistest.StartRelay(t, other.Addr)
	heal := relay.BlackHole(redistest.All)
	patient := start(t, redis.Addr, "--fleet", "shop", "--fleet-url", relay.Addr, "--prewarm-timeout", "1h")
	hasty := join(t, redis.Addr, "--fleet-url", relay.Addr, "--prewarm-timeout", "50ms")
	expect(t, "the warning", hasty.Logs.FilterMessageSnippet("readiness waits no longer").Len(), 1)
	expect(t, "ready without the fleet", patient.Ready(), false)
	expect(t, "a request meanwhile", patient.Dial().Do("PING"), "+PONG\r\n")

	heal()
	redistest.Eventually(t, "the sidecar is ready", patient.Ready)
	expect(t, "it has the pin", hot("k")(patient), true)
	everywhere(t, []*sidecar{hasty}, "the other catches up", hot("k"))
}

func TestASidecarThatMissesMessagesReadsWhatTheySaid(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	relay := redistest.StartRelay(t, redis.Addr)
	relay.Hold("subscribe", redistest.ToServer)
	a, deaf := join(t, redis.Addr), join(t, redis.Addr, "--fleet-url", relay.Addr)
	read(t, "k", 100, a)
	api(t, a, `POST /pins {"key": "pinned"}`)
	api(t, a, `POST /evict {"keys": ["k"]}`)
	for what, has := range map[string]func(*sidecar) bool{
		"the hot key": hot("k"), "the pin": hot("pinned"), "the eviction": recorded(events.Evicted, "", "every key"),
	} {
		redistest.Eventually(t, what, func() bool { return has(deaf) })
	}
	expect(t, "repairs are counted", deaf.Stats().FleetRepairs > 0, true)
}

func TestMalformedMessagesAreCountedAndDropped(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := join(t, redis.Addr)
	awaitListeners(t, 1, redis)
	epoch := strings.Split(redis.Do("HGET", home+"state", "epoch"), "\r\n")[1]
	next := func(version, key string) string {
		return `{"v":` + version + `,"epoch":"` + epoch + `","seq":1,"body":{"hot":[` + key + `]}}`
	}
	const bad = `{"key":"YmFk","db":0,"ttl_ms":60000}`
	messages := []string{
		"", "\xff\x00", "[]", "{}", next("1", bad)[:50], next("2", bad), next("1", bad) + strings.Repeat(" ", 300<<10),
		next("1", `{"key":"YmFk","db":-1,"ttl_ms":60000}`), next("1", `{"key":"YmFk","db":0,"ttl_ms":-5}`), next("1", `{"key":"!"}`),
		`{"v":1,"body":{"mode":{"kind":"pins","items":[{"key":"YmFk","revision":1}]}}}`,
	}
	for _, m := range messages {
		redis.Do("PUBLISH", channel, m)
	}
	redis.Do("PUBLISH", channel, next("1", `{"key":"Z29vZA==","db":0,"ttl_ms":60000}`))
	redistest.Eventually(t, "a good message is followed", func() bool { return hot("good")(s) })
	expect(t, "a bad one was followed", hot("bad")(s), false)
	expect(t, "the count", s.Stats().FleetMalformed, uint64(len(messages)))
}

func TestMalformedStoredDataIsCountedAndMended(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Do("HSET", home+"state", "epoch", "?", "seq", "many",
		"mode", `"sleep"`, "mode:revision", "5", "pins", "{", "pins:revision", "5", "overrides", "[]", "overrides:revision", "soon",
		"pins:v2", "[", "pins:v2:revision", "soon")
	redis.Do("ZADD", home+"hot", "9999999999999", "no database")
	redis.Do("SET", "heatsink:fleet:v1:{shop:0}:counts", "not a hash")
	redis.Do("SET", home+"history", "not a sorted set")
	redis.Do("HSET", "heatsink:fleet:v2:{shop}:state", "mode", `"observe"`, "mode:revision", "5")

	fleet := joinMany(t, 2, redis.Addr, "--threshold", "1000000", "--fleet-threshold", "100")
	expect(t, "malformed items", fleet[0].Stats().FleetMalformed >= 5, true)
	expect(t, "observing", observing(fleet[0]), false)
	everywhere(t, fleet, "a key turns hot", func(s *sidecar) bool {
		read(t, "k", 10, fleet...)
		return hot("k")(s)
	})
	redistest.Eventually(t, "the history is mended", func() bool { return redis.Do("ZCARD", home+"history") == ":1\r\n" })
	api(t, fleet[0], `POST /pins {"key": "pinned"}`)
	api(t, fleet[0], `PUT /overrides {"overrides": [{"match": "a", "cache": false}]}`)
	everywhere(t, fleet, "new settings replace the bad ones", func(s *sidecar) bool { return hot("pinned")(s) && overridden(s) })
}

func TestTheFleetFollowsASentinelFailover(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	redistest.StartReplica(t, primary)
	sentinels := redistest.StartSentinels(t, primary, "fleet", 1, "")
	fleet := joinMany(t, 2, redistest.Start(t).Addr, "--fleet-url", "redis+sentinel://"+sentinels.Addrs[0]+"/fleet")
	sentinels.Failover()
	primary.Stop()
	redistest.Eventually(t, "counts reach the new primary", func() bool {
		read(t, "k", 10, fleet[0])
		return hot("k")(fleet[1])
	})
}
