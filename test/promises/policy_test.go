package promises

import (
	"testing"
	"time"

	"heatsink/internal/testutil/rig"
)

// pipelineMerges reports whether a run of increments, long enough to be merged by itself, is.
func (r *relayed) pipelineMerges(key string) bool {
	r.T.Helper()
	c, before := r.Client("DEL "+key), r.redis.Calls("incrby")
	c.SendPipeline(repeated(30, "INCRBY "+key+" 1")...)
	for i := range 30 {
		c.ExpectNext(rig.Integer(i + 1))
	}
	return r.redis.Calls("incrby")-before < 30
}

func TestRuleWithoutCacheStillMerges(t *testing.T) {
	t.Parallel()
	r := start(t, rig.Rules(t, `{match: "lock:*", cache: false}`), "--threshold", "1")
	c := r.Client()
	r.Heat(c, "GET", "other")
	r.ExpectNoHits(c, "GET lock:a", rig.Null)
	r.awaitReason("lock:a", "cache: false")
	r.Eventually("increments to merge", func() bool { return r.pipelineMerges("lock:a") })
	if k := r.Listed("lock:a"); k.Action != "merged" {
		t.Errorf("listed as %+v", k)
	}
}

func TestRuleWithoutMergeStillCaches(t *testing.T) {
	t.Parallel()
	r := start(t, rig.Rules(t, `{match: "id:*", merge: false}`), "--threshold", "1")
	r.Eventually("another key to merge", func() bool { return r.pipelineMerges("other") })
	if r.pipelineMerges("id:a") {
		t.Error("increments were merged")
	}
	r.Heat(r.Client(), "GET", "id:a")
}

func TestRuleWithoutInvalidateOutlastsWritesButNotEvict(t *testing.T) {
	t.Parallel()
	r := start(t, rig.Rules(t, `{match: "board", invalidate: false}`))
	c := r.Client("SET board old")
	r.Heat(c, "GET", "board")
	c.Run("SET board new")
	r.Eventually("the invalidation", func() bool { return r.Stats().Invalidations > 0 })
	c.Expect("GET board", rig.Bulk("old"))
	r.API(`POST /evict {"keys": ["board"]}`)
	c.Expect("GET board", rig.Bulk("new"))
}

func TestRuleMaxAgeBindsOnlyItsKeys(t *testing.T) {
	t.Parallel()
	r := start(t, rig.Rules(t, `{match: "brief", invalidate: false, max_age: `+shortAge.String()+`}`))
	c := r.Client("MSET brief old lasting old")
	defer r.deafen()()
	r.Heat(c, "GET", "brief")
	r.Heat(c, "GET", "lasting")
	r.direct.Run("MSET brief new lasting new")
	time.Sleep(shortAge)
	c.Expect("GET brief", rig.Bulk("new"))
	c.Expect("GET lasting", rig.Bulk("old"))
}

func TestRuleThresholdBindsOnlyItsKeys(t *testing.T) {
	t.Parallel()
	r := start(t, rig.Rules(t, `{match: "eager", threshold: 3}`), "--threshold", "100000")
	c := r.Client()
	r.Heat(c, "GET", "eager")
	r.ExpectNoHits(c, "GET other", rig.Null)
}

func TestObserveModeOnlyReports(t *testing.T) {
	t.Parallel()
	r := start(t, "--observe", "--threshold", "1")
	r.ExpectNoHits(r.Client(), "GET k", rig.Null)
	r.awaitReason("k", "observe")
	if r.pipelineMerges("n") || r.redis.Calls("get") != 50 || r.redis.Calls("pttl") != 0 {
		t.Error("Redis did not get exactly the clients' commands")
	}
	if mode := r.status().Mode; mode != "observe" {
		t.Errorf("the mode is %q", mode)
	}
}

func TestPinMakesAColdKeyCachedUntilRemoved(t *testing.T) {
	t.Parallel()
	r := start(t, "--threshold", "100000")
	c := r.Client("SET k v")
	r.ExpectNoHits(c, "GET k", rig.Bulk("v"))
	r.API(`POST /pins {"key": "k"}`)
	r.Heat(c, "GET", "k")
	if k := r.Listed("k"); k.Source != "pin" || k.Action != "cached" {
		t.Errorf("listed as %+v", k)
	}
	r.API("DELETE /pins?key=k")
	r.ExpectNoHits(c, "GET k", rig.Bulk("v"))
}

func TestEvictEndsOnlyTheNamedKeys(t *testing.T) {
	t.Parallel()
	r := start(t)
	c := r.Client("MSET a old b old")
	defer r.deafen()()
	r.Heat(c, "GET", "a")
	r.Heat(c, "GET", "b")
	r.direct.Run("MSET a new b new")
	r.API(`POST /evict {"keys": ["a"]}`)
	c.Expect("GET a", rig.Bulk("new"))
	c.Expect("GET b", rig.Bulk("old"))
	r.Heat(c, "GET", "a")
}

func TestClientPastMaxScopesUsesItsOwnConnection(t *testing.T) {
	t.Parallel()
	r := start(t, "--max-scopes", "1")
	first, extra := r.Client("SET k zero"), r.Dial()
	r.Heat(first, "GET", "k")
	extra.Run("SELECT 1", "SET k one")
	r.ExpectNoHits(extra, "GET k", rig.Bulk("one"))
	if s := r.Traffic(); s.Scopes != 1 || s.ScopeOverflows == 0 || r.relay.Open(lane) != 2 {
		t.Errorf("%d lanes are open, with %+v", r.relay.Open(lane), s)
	}

	release := r.deafen()
	r.Heat(first, "GET", "k")
	extra.Run("SELECT 0", "SET k changed", "SELECT 1")
	first.Expect("GET k", rig.Bulk("changed"))
	release()
	first.Close()
	if got := r.Heat(extra, "GET", "k"); got != rig.Bulk("one") {
		t.Errorf("got %q", got)
	}
}
