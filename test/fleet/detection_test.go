package fleet

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/control/events"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
	"heatsink/pusher"
)

func TestAKeyThatIsMildAtEachOfEightSidecarsTurnsHotAtAll(t *testing.T) {
	onBoth(t, func(t *testing.T, addr string, _ []*redistest.Server) {
		fleet := joinMany(t, 8, addr, "--threshold", "100")
		read(t, "cold", 5, fleet...)
		read(t, "hot", 20, fleet...)
		// This one needs the counts of all eight, which come after those of "cold".
		read(t, "last", 13, fleet...)
		everywhere(t, fleet, "the key is hot", hot("hot"))
		everywhere(t, fleet, "every sidecar has reported", hot("last"))
		everywhere(t, fleet, "the promotion is recorded", recorded(events.Promoted, "hot", "fleet"))
		for _, s := range fleet {
			expect(t, "the key at 5 times each is hot", hot("cold")(s), false)
			expect(t, "the source", listed(t, s, "", "hot").Source, "fleet")
		}
		expect(t, "the cached reply", fleet[0].Heat(fleet[0].Dial(), "GET", "hot"), "$-1\r\n")
	})
}

func TestTheFleetsTopKeysIncludeThoseOfOtherSidecars(t *testing.T) {
	onBoth(t, func(t *testing.T, addr string, _ []*redistest.Server) {
		fleet := joinMany(t, 2, addr, "--fleet-threshold", "1000000", "--threshold", "1000000", "--window", "10m")
		read(t, "busy", 20000, fleet[0])
		redistest.Eventually(t, "the other sidecar lists it", func() bool { return listed(t, fleet[1], "scope=fleet", "busy").Reads > 0 })
		expect(t, "hot", listed(t, fleet[1], "scope=fleet", "busy").Hot, false)
		expect(t, "its own list", listed(t, fleet[1], "", "busy"), listedKey{})
	})
}

func TestRulesAndTheFleetThresholdJudgeTheSum(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	ruled := joinMany(t, 2, redis.Addr, "--config", sidecartest.ConfigFile(t, `rules: [{match: "low:*", threshold: 10}]`))
	strict := joinMany(t, 2, redis.Addr, "--fleet", "strict", "--fleet-threshold", "150")
	read(t, "plain", 6, ruled...)
	read(t, "low:1", 6, ruled...)
	read(t, "under", 70, strict...)
	read(t, "over", 80, strict...)
	everywhere(t, ruled, "the rule's threshold is crossed", hot("low:1"))
	everywhere(t, strict, "the fleet's threshold is crossed", hot("over"))
	expect(t, "a key without the rule is hot", hot("plain")(ruled[0]), false)
	expect(t, "a key under the fleet's threshold is hot", hot("under")(strict[0]), false)
	expect(t, "another fleet's key is hot", hot("over")(ruled[0]), false)
}

func TestAKeyCoolsEverywhereAndStaysInTheHistory(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	fleet := joinMany(t, 2, redis.Addr, "--window", "1s", "--hold", "0s", "--threshold", "1000000", "--fleet-threshold", "10")
	everywhere(t, fleet, "the key is promoted", func(s *sidecar) bool {
		read(t, "k", 10, fleet[0])
		return recorded(events.Promoted, "k", "fleet")(s)
	})
	everywhere(t, fleet, "the key is demoted", recorded(events.Demoted, "k", ""))
	everywhere(t, fleet, "the key is cold", not(hot("k")))

	late := join(t, redis.Addr)
	if past := listed(t, late, "since=24h", "k"); past.Hot || past.Times < 1 || past.Reads < 1 {
		t.Fatalf("the history has %+v", past)
	}
	expect(t, "the newcomer's own history", listed(t, late, "since=24h&scope=local", "k"), listedKey{})
	expect(t, "the last millisecond", listed(t, late, "since=1ms", "k"), listedKey{})
	expect(t, "the list for a prewarm", command(t, late, "top --keys --since 24h"), "k\n")
	keys, err := late.RecentlyHot(t.Context(), day)
	expect(t, "the recently hot keys", fmt.Sprint(keys, err), "[{0 k}] <nil>")
}

func TestReportsAreBoundedWhateverTheTraffic(t *testing.T) {
	t.Parallel()
	s := join(t, redistest.Start(t).Addr)
	const keys = 3000
	conn := s.Dial()
	for i := range keys {
		key := fmt.Sprint("key:", i)
		conn.Do("MGET", key, key, key)
	}
	read(t, strings.Repeat("long", 1000), 200, s)
	read(t, "hot", 100, s)
	redistest.Eventually(t, "the hot key gets past the others", func() bool { return listed(t, s, "scope=fleet", "hot").Hot })
	s.Stop()
	stats := s.Stats()
	if limit := stats.FleetReports * uint64(pusher.PaceFor(1).Keys); stats.FleetKeysReported > limit || stats.FleetKeysReported < 32 {
		t.Fatalf("%d keys in %d reports", stats.FleetKeysReported, stats.FleetReports)
	}
	expect(t, "malformed items", stats.FleetMalformed, 0)
}

func TestCountsAreSpreadOverACluster(t *testing.T) {
	t.Parallel()
	cluster := steadyCluster(t)
	fleet := joinMany(t, 2, cluster.Addr)
	for i := range 100 {
		read(t, fmt.Sprint("key:", i), 3, fleet[0])
	}
	for _, node := range cluster.Servers {
		redistest.Eventually(t, "each node has some", func() bool { return node.Do("KEYS", "heatsink:*:counts") != "*0\r\n" })
	}

	from := cluster.Owner(home + "state")
	for _, to := range cluster.Servers {
		if to != from {
			cluster.MoveSlot(cluster.Slot(home+"state"), to)
			break
		}
	}
	read(t, "moved", 60, fleet...)
	everywhere(t, fleet, "a key turns hot after the fleet's slot has moved", hot("moved"))
}

func TestFleetURLTakesAllOfTheFleetsTraffic(t *testing.T) {
	t.Parallel()
	redis, other := redistest.Start(t), redistest.Start(t, "--requirepass", "s3cret")
	fleet := joinMany(t, 2, redis.Addr, "--fleet-url", "redis://:s3cret@"+other.Addr+"/3")
	read(t, "k", 60, fleet...)
	api(t, fleet[0], `POST /pins {"key": "pinned"}`)
	everywhere(t, fleet, "the key is hot", hot("k"))
	everywhere(t, fleet, "the pin has come", hot("pinned"))

	expect(t, "keys in the upstream", redis.Do("DBSIZE"), ":0\r\n")
	expect(t, "scripts and subscriptions there", redis.Calls("evalsha")+redis.Calls("subscribe"), 0)
	contains(t, other.Do("INFO", "keyspace"), "db3:")
	if shown := api(t, fleet[0], "GET /status") + api(t, fleet[0], "GET /config"); strings.Contains(shown, "s3cret") {
		t.Fatalf("the password is shown: %s", shown)
	}
}

func TestTheFleetsRedisMaySpeakTLS(t *testing.T) {
	t.Parallel()
	certs := redistest.Certificates(t)
	other := redistest.Start(t, certs.Args()...)
	fleet := joinMany(t, 2, redistest.Start(t).Addr, "--fleet-url", "rediss://"+other.Addr,
		"--fleet-tls-ca", certs.CA, "--fleet-tls-cert", certs.ClientCert, "--fleet-tls-key", certs.ClientKey)
	read(t, "k", 60, fleet...)
	everywhere(t, fleet, "the key is hot", hot("k"))
}

// The permissions are those that the manual gives.
func TestTheFleetNeedsOnlyItsOwnKeysAndChannel(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	const rights = "on >pw ~heatsink:* resetchannels &heatsink:* +@scripting +@hash +@sortedset +@pubsub +@connection +time +type +pexpire +unlink"
	expect(t, "the user", redis.Do(strings.Fields("ACL SETUSER heatsink "+rights)...), "+OK\r\n")
	fleet := joinMany(t, 2, "redis://heatsink:pw@"+redis.Addr)
	read(t, "k", 60, fleet...)
	everywhere(t, fleet, "the key is hot", hot("k"))
	everywhere(t, fleet, "the sidecar is in touch", inTouch)
	for _, line := range []string{`POST /pins {"key": "p"}`, `POST /evict {"keys": ["k"]}`, "GET /peers", "GET /hotkeys?scope=fleet", "GET /hotkeys?since=1h"} {
		api(t, fleet[0], line)
	}

	// Without the channel, the stored copies do the work.
	redis.Do("ACL", "SETUSER", "heatsink", "resetchannels")
	everywhere(t, fleet, "the sidecar says so", not(inTouch))
	read(t, "unannounced", 60, fleet...)
	everywhere(t, fleet, "the key is hot all the same", hot("unannounced"))
}
