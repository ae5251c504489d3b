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
	"heatsink/internal/testutil/rig"
)

const day = 24 * time.Hour

func observing(s *sidecar) bool { return s.Mode() == admin.ModeObserve }

func overridden(s *sidecar) bool { return len(s.Rules().Overrides()) > 0 }

func TestSettingsReachEverySidecarAndLateJoiners(t *testing.T) {
	rig.OnBoth(t, func(t *testing.T, redis *rig.Redis) {
		fleet := joinMany(t, 2, redis.Addr)
		read(t, "busy", 60, fleet...)
		fleet[0].API(`POST /pins {"key": "pinned", "ttl": "1h"}`)
		fleet[1].API(`POST /pins {"key": "gone"}`)
		fleet[0].API(`DELETE /pins {"key": "gone"}`)
		fleet[1].API(`POST /prewarm {"keys": ["sale"]}`)
		fleet[0].API(`PUT /overrides {"overrides": [{"match": "cart:*", "cache": false}]}`)
		command(t, fleet[1], "mode observe")

		all := map[string]func(*sidecar) bool{
			"the hot set": hot("busy"), "the pin": hot("pinned"), "the pin's removal": not(hot("gone")),
			"the prewarm": hot("sale"), "the override": overridden, "the mode": observing,
			"the pin's event": recorded(events.Pinned, "pinned", "for "), "the mode's event": recorded(events.Mode, "", "observe"),
		}
		for what, has := range all {
			fleet.Everywhere(what, has)
		}
		late := join(t, redis.Addr)
		for what, has := range all {
			rig.Expect(t, what+", as soon as a late joiner is ready", has(late), true)
		}
		command(t, late, "mode active")
		fleet.Everywhere("the way back", not(observing))
	})
}

func TestAnEvictionEndsTheCachedReplyAtEverySidecar(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	fleet := joinMany(t, 2, redis.Addr, rig.Config(t, "rules: [{match: '*', invalidate: false}]"))
	awaitListeners(t, 2, redis)
	redis.Do("MSET", "k", "old", "other", "old")
	conn := fleet[1].Dial()
	fleet[1].Heat(conn, "GET", "k")
	fleet[1].Heat(conn, "GET", "other")
	redis.Do("MSET", "k", "new", "other", "new")
	rig.Expect(t, "before", conn.Do("GET", "k"), redistest.Bulk("old"))

	fleet[0].API(`POST /evict {"keys": ["k"]}`)
	fleet.Everywhere("the eviction is recorded", recorded(events.Evicted, "k", ""))
	rig.Expect(t, "after", conn.Do("GET", "k"), redistest.Bulk("new"))
	rig.Expect(t, "another key", conn.Do("GET", "other"), redistest.Bulk("old"))
}

func TestEverySidecarFoldsItsSplitKeysBeforeItObserves(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	fleet := joinMany(t, 3, redis.Addr, "--threshold", "5", rig.Rules(t, `{match: "likes:*", split: 4}`))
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
		rig.Expect(t, "the key in Redis", redis.Do("GET", fmt.Sprint("likes:", i)), redistest.Bulk(fmt.Sprint(sent[i])))
		rig.Expect(t, "keys still split", s.Stats().Counters.Keys, 0)
	}
}

func TestAnOverrideActsAtOnceAndItsETagIsTheFleets(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	file := rig.ConfigFile(t, "rules: [{match: 'cart:*', hold: 1h}]")
	fleet := joinMany(t, 2, redis.Addr, "--config", file)
	a, b := fleet[0], fleet[1]
	conn := b.Dial()
	b.Heat(conn, "GET", "cart:1")

	const put = `PUT /overrides {"overrides": [{"match": "cart:*", "cache": false}, {"match": "rare:*", "threshold": 2}]}`
	before := b.TryAPI("GET /overrides").Header.Get("ETag")
	won := a.TryAPI(put, "If-Match: "+before)
	rig.Expect(t, "the first PUT", won.Status, http.StatusOK)
	rig.Expect(t, "a second from the same reading", b.TryAPI(`PUT /overrides {"overrides": []}`, "If-Match: "+before).Status, http.StatusPreconditionFailed)
	rig.Expect(t, "the tag at the other sidecar", b.TryAPI("GET /overrides").Header.Get("ETag"), won.Header.Get("ETag"))

	if err := os.WriteFile(file, []byte("rules: [{match: 'cart:*', hold: 2h}]"), 0o600); err != nil {
		t.Fatal(err)
	}
	b.Reload()
	for range 200 {
		_, hit := b.Hit(conn, "GET", "cart:1")
		rig.Expect(t, "a hit under the override", hit, false)
	}
	read(t, "rare:1", 2, b)
	rig.Expect(t, "hot at the override's threshold", hot("rare:1")(b), true)
	rig.Contains(t, b.API("GET /rules"), `{"match":"cart:*","cache":false,"matches":200}`, `"hold":"2h0m0s"`)

	a.API(`PUT /overrides {"overrides": []}`)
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
	rig.Expect(t, "its version", other.Version, b.Status().Version)
	rig.Expect(t, "its rules", other.RulesDigest, b.Rules().Digest())
	digests := regexp.MustCompile(`"rules_digest":"\w+"`).FindAllString(a.API("GET /peers"), -1)
	if len(digests) != 2 || digests[0] == digests[1] {
		t.Fatalf("got %q", digests)
	}

	b.Stop()
	redistest.Eventually(t, "it leaves the list", func() bool { return !strings.Contains(a.API("GET /peers"), other.ID) })
}

func TestALoneSidecarHasTheSameControls(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := start(t, redis.Addr)
	s.API(`PUT /overrides {"overrides": [{"match": "k", "threshold": 2}]}`)
	read(t, "k", 2, s)
	rig.Expect(t, "the history", s.Listed("k", "since=24h").Times, 1)
	rig.Expect(t, "its peers", strings.Count(s.API("GET /peers"), `"id"`), 1)
	rig.Contains(t, s.TryAPI("GET /hotkeys?scope=fleet").Body, "--fleet NAME")
	rig.Expect(t, "keys that it stores", redis.Do("DBSIZE"), ":0\r\n")
}

func TestAPrewarmThatMakesNoKeyHotTellsTheFleetNothing(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := join(t, redis.Addr)
	out, err := tryCommand(t, s, strings.Repeat("k", 1025), "prewarm -")
	rig.Contains(t, fmt.Sprint(out, err), "0 of 1 keys are hot", "1 missing", "1 keys are not hot")
	rig.Expect(t, "messages", redis.Calls("publish"), 0)
}
