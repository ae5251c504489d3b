package fleet

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"heatsink/internal/control/admin"
	"heatsink/internal/control/events"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

const day = 24 * time.Hour

func observing(s *sidecar) bool { return s.Mode() == admin.ModeObserve }

func overridden(s *sidecar) bool { return len(s.Rules().Overrides()) > 0 }

func TestSettingsReachEverySidecarAndLateJoiners(t *testing.T) {
	onBoth(t, func(t *testing.T, addr string, _ []*redistest.Server) {
		fleet := joinMany(t, 2, addr)
		read(t, "busy", 60, fleet...)
		api(t, fleet[0], `POST /pins {"key": "pinned", "ttl": "1h"}`)
		api(t, fleet[1], `POST /pins {"key": "gone"}`)
		api(t, fleet[0], `DELETE /pins {"key": "gone"}`)
		api(t, fleet[1], `POST /prewarm {"keys": ["sale"]}`)
		api(t, fleet[0], `PUT /overrides {"overrides": [{"match": "cart:*", "cache": false}]}`)
		command(t, fleet[1], "mode observe")

		all := map[string]func(*sidecar) bool{
			"the hot set": hot("busy"), "the pin": hot("pinned"), "the pin's removal": not(hot("gone")),
			"the prewarm": hot("sale"), "the override": overridden, "the mode": observing,
			"the pin's event": recorded(events.Pinned, "pinned", "for "), "the mode's event": recorded(events.Mode, "", "observe"),
		}
		for what, has := range all {
			everywhere(t, fleet, what, has)
		}
		late := join(t, addr)
		for what, has := range all {
			expect(t, what+", as soon as a late joiner is ready", has(late), true)
		}
		command(t, late, "mode active")
		everywhere(t, fleet, "the way back", not(observing))
	})
}

func TestAnEvictionEndsTheCachedReplyAtEverySidecar(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	fleet := joinMany(t, 2, redis.Addr, "--config", sidecartest.ConfigFile(t, "rules: [{match: '*', invalidate: false}]"))
	awaitListeners(t, 2, redis)
	redis.Do("MSET", "k", "old", "other", "old")
	conn := fleet[1].Dial()
	fleet[1].Heat(conn, "GET", "k")
	fleet[1].Heat(conn, "GET", "other")
	redis.Do("MSET", "k", "new", "other", "new")
	expect(t, "before", conn.Do("GET", "k"), redistest.Bulk("old"))

	api(t, fleet[0], `POST /evict {"keys": ["k"]}`)
	everywhere(t, fleet, "the eviction is recorded", recorded(events.Evicted, "k", ""))
	expect(t, "after", conn.Do("GET", "k"), redistest.Bulk("new"))
	expect(t, "another key", conn.Do("GET", "other"), redistest.Bulk("old"))
}

func TestEverySidecarFoldsItsSplitKeysBeforeItObserves(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	fleet := joinMany(t, 3, redis.Addr, "--threshold", "5", "--config", sidecartest.ConfigFile(t, `rules: [{match: "likes:*", split: 4}]`))
	sent := make([]int, len(fleet))
	for i, s := range fleet {
		conn := s.Dial()
		redistest.Eventually(t, "increments go to sub-keys", func() bool {
			conn.Do("INCR", fmt.Sprint("likes:", i))
			sent[i]++
			return s.Stats().Counters.Increments >= 10
		})
	}
	command(t, fleet[0], "mode observe")
	for i, s := range fleet {
		redistest.Eventually(t, "the sidecar observes", func() bool { return observing(s) })
		expect(t, "the key in Redis", redis.Do("GET", fmt.Sprint("likes:", i)), redistest.Bulk(fmt.Sprint(sent[i])))
		expect(t, "keys still split", s.Stats().Counters.Keys, 0)
	}
}

func TestAnOverrideActsAtOnceAndItsETagIsTheFleets(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	file := sidecartest.ConfigFile(t, "rules: [{match: 'cart:*', hold: 1h}]")
	fleet := joinMany(t, 2, redis.Addr, "--config", file)
	a, b := fleet[0], fleet[1]
	conn := b.Dial()
	b.Heat(conn, "GET", "cart:1")

	const put = `PUT /overrides {"overrides": [{"match": "cart:*", "cache": false}, {"match": "rare:*", "threshold": 2}]}`
	before := request(t, b, "GET /overrides").etag
	won := request(t, a, put, "If-Match: "+before)
	expect(t, "the first PUT", won.status, http.StatusOK)
	expect(t, "a second from the same reading", request(t, b, `PUT /overrides {"overrides": []}`, "If-Match: "+before).status, http.StatusPreconditionFailed)
	expect(t, "the tag at the other sidecar", request(t, b, "GET /overrides").etag, won.etag)

	if err := os.WriteFile(file, []byte("rules: [{match: 'cart:*', hold: 2h}]"), 0o600); err != nil {
		t.Fatal(err)
	}
	b.Reload()
	for range 200 {
		_, hit := b.Hit(conn, "GET", "cart:1")
		expect(t, "a hit under the override", hit, false)
	}
	read(t, "rare:1", 2, b)
	expect(t, "hot at the override's threshold", hot("rare:1")(b), true)
	contains(t, api(t, b, "GET /rules"), `{"match":"cart:*","cache":false,"matches":200}`, `"hold":"2h0m0s"`)

	api(t, a, `PUT /overrides {"overrides": []}`)
	b.Heat(conn, "GET", "cart:1")
}

func TestPeersAreListedWithTheirVersionRulesAndLoad(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a := join(t, redis.Addr)
	b := join(t, redis.Addr, "--threshold", "7")
	conn := b.Dial()
	var other admin.Peer
	redistest.Eventually(t, "the other's load is listed", func() bool {
		conn.Do("GET", "k")
		peers, err := a.Peers(t.Context())
		if err != nil || len(peers) != 2 {
			t.Fatalf("got %v, %v", peers, err)
		}
		other = peers[1]
		return other.CommandsPerSec > 0 && other.Clients == 1
	})
	expect(t, "its version", other.Version, b.Status().Version)
	expect(t, "its rules", other.RulesDigest, b.Rules().Digest())
	digests := regexp.MustCompile(`"rules_digest":"\w+"`).FindAllString(api(t, a, "GET /peers"), -1)
	if len(digests) != 2 || digests[0] == digests[1] {
		t.Fatalf("got %q", digests)
	}

	b.Stop()
	redistest.Eventually(t, "it leaves the list", func() bool { return !strings.Contains(api(t, a, "GET /peers"), other.ID) })
}

func TestALoneSidecarHasTheSameControls(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := start(t, redis.Addr)
	api(t, s, `PUT /overrides {"overrides": [{"match": "k", "threshold": 2}]}`)
	read(t, "k", 2, s)
	expect(t, "the history", listed(t, s, "since=24h", "k").Times, 1)
	expect(t, "its peers", strings.Count(api(t, s, "GET /peers"), `"id"`), 1)
	contains(t, request(t, s, "GET /hotkeys?scope=fleet").body, "--fleet NAME")
	expect(t, "keys that it stores", redis.Do("DBSIZE"), ":0\r\n")
}

func TestAPrewarmThatMakesNoKeyHotTellsTheFleetNothing(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := join(t, redis.Addr)
	out, err := tryCommand(t, s, strings.Repeat("k", 1025), "prewarm -")
	contains(t, fmt.Sprint(out, err), "0 of 1 keys are hot", "1 missing", "1 keys are not hot")
	expect(t, "messages", redis.Calls("publish"), 0)
}
