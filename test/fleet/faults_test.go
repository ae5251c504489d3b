package fleet

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/control/events"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestAFlushedRedisGetsEverythingBackFromTheSidecars(t *testing.T) {
	rig.OnBoth(t, func(t *testing.T, redis *rig.Redis) {
		fleet := joinMany(t, 2, redis.Addr)
		read(t, "busy", 60, fleet...)
		fleet[0].API(`POST /pins {"key": "pinned"}`)
		fleet[0].API(`PUT /overrides {"overrides": [{"match": "a", "cache": false}]}`)
		fleet.Everywhere("the key is hot", hot("busy"))

		for _, s := range redis.Servers {
			s.Do("SCRIPT", "FLUSH")
			s.Do("FLUSHALL")
		}
		redistest.Eventually(t, "the store is whole again", func() bool {
			return slices.ContainsFunc(redis.Servers, func(s *redistest.Server) bool {
				return s.Do("ZCARD", home+"hot") == ":1\r\n" && s.Do("ZCARD", home+"peers") == ":2\r\n" &&
					s.Do("HEXISTS", home+"state", "pins:v2")+s.Do("HEXISTS", home+"state", "overrides:v2") == ":1\r\n:1\r\n"
			})
		})
		late := join(t, redis.Addr)
		rig.Expect(t, "a late joiner has it all", hot("busy")(late) && hot("pinned")(late) && overridden(late), true)
		read(t, "next", 60, fleet...)
		append(fleet, late).Everywhere("another key turns hot", hot("next"))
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
			a.API(`POST /pins {"key": "before"}`)
			fleet.Everywhere("the pin has come", hot("before"))

			fault.begin(other)
			conn := a.Dial()
			rig.Expect(t, "a write", conn.Do("SET", "local", "v"), "+OK\r\n")
			rig.Expect(t, "a cached read", a.Heat(conn, "GET", "local"), redistest.Bulk("v"))
			fleet.Everywhere("the loss is recorded", recorded(events.Fleet, "", "out of touch"))
			rig.Expect(t, "still ready, with its pin", a.Ready() && hot("before")(a), true)
			rig.Expect(t, "the peers", a.TryAPI("GET /peers").Status, http.StatusServiceUnavailable)
			keys, err := a.RecentlyHot(t.Context(), day)
			rig.Expect(t, "its own history comes with the error", len(keys) == 1 && err != nil, true)
			_, err = tryCommand(t, a, "", "mode observe")
			rig.Contains(t, err.Error(), "at this sidecar only")
			rig.Expect(t, "the switch acts here alone", observing(a) && !observing(b), true)

			fault.end(other)
			fleet.Everywhere("the sidecar is in touch", inTouch)
			fleet.Everywhere("the switch is passed on", observing)
			redistest.Eventually(t, "counts are summed again", func() bool {
				read(t, "after", 10, a)
				return hot("after")(b)
			})
			rig.Fleet{join(t, redis.Addr, "--fleet-url", other.Addr)}.Everywhere("a late joiner gets the pin", hot("before"))
		})
	}
}

func TestReadinessWaitsForTheFleetButNotForEver(t *testing.T) {
	t.Parallel()
	redis, other := redistest.Start(t), redistest.Start(t)
	join(t, redis.Addr, "--fleet-url", other.Addr).API(`POST /pins {"key": "k"}`)
	relay := redistest.StartRelay(t, other.Addr)
	heal := relay.BlackHole(redistest.All)
	patient := start(t, redis.Addr, "--fleet", "shop", "--fleet-url", relay.Addr, "--prewarm-timeout", "1h")
	hasty := join(t, redis.Addr, "--fleet-url", relay.Addr, "--prewarm-timeout", "50ms")
	rig.Expect(t, "the warning", hasty.Logs.FilterMessageSnippet("readiness waits no longer").Len(), 1)
	rig.Expect(t, "ready without the fleet", patient.Ready(), false)
	rig.Expect(t, "a request meanwhile", patient.Dial().Do("PING"), "+PONG\r\n")

	heal()
	redistest.Eventually(t, "the sidecar is ready", patient.Ready)
	rig.Expect(t, "it has the pin", hot("k")(patient), true)
	rig.Fleet{hasty}.Everywhere("the other catches up", hot("k"))
}

func TestASidecarThatMissesMessagesReadsWhatTheySaid(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	relay := redistest.StartRelay(t, redis.Addr)
	relay.Hold("subscribe", redistest.ToServer)
	a, deaf := join(t, redis.Addr), join(t, redis.Addr, "--fleet-url", relay.Addr)
	read(t, "k", 100, a)
	a.API(`POST /pins {"key": "pinned"}`)
	a.API(`POST /evict {"keys": ["k"]}`)
	for what, has := range map[string]func(*sidecar) bool{
		"the hot key": hot("k"), "the pin": hot("pinned"), "the eviction": recorded(events.Evicted, "", "every key"),
	} {
		redistest.Eventually(t, what, func() bool { return has(deaf) })
	}
	rig.Expect(t, "repairs are counted", deaf.Stats().FleetRepairs > 0, true)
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
	rig.Expect(t, "a bad one was followed", hot("bad")(s), false)
	rig.Expect(t, "the count", s.Stats().FleetMalformed, uint64(len(messages)))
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
	rig.Expect(t, "malformed items", fleet[0].Stats().FleetMalformed >= 5, true)
	rig.Expect(t, "observing", observing(fleet[0]), false)
	fleet.Everywhere("a key turns hot", func(s *sidecar) bool {
		read(t, "k", 10, fleet...)
		return hot("k")(s)
	})
	redistest.Eventually(t, "the history is mended", func() bool { return redis.Do("ZCARD", home+"history") == ":1\r\n" })
	fleet[0].API(`POST /pins {"key": "pinned"}`)
	fleet[0].API(`PUT /overrides {"overrides": [{"match": "a", "cache": false}]}`)
	fleet.Everywhere("new settings replace the bad ones", func(s *sidecar) bool { return hot("pinned")(s) && overridden(s) })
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
