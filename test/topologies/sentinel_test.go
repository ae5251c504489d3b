package topologies_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// writeFile replaces a file's content, and returns its path.
func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func secretFile(t *testing.T, content string) string {
	t.Helper()
	return writeFile(t, filepath.Join(t.TempDir(), "secret"), content)
}

// The old primary stays up and keeps its connections, so only the sentinels can
// tell the sidecar that what it has cached no longer holds.
func TestSentinelPromotionDropsTheOldPrimarysCache(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t, "--requirepass", "for-redis")
	heir := redistest.StartReplica(t, primary, "--replica-read-only", "no")
	sentinels := redistest.StartSentinels(t, primary, "main", 3, "for-sentinels")
	r := start(t, rig.SentinelURL("redis", ":for-redis@", sentinels), "--sentinel-password-file", secretFile(t, "for-sentinels\n"))
	c := r.Client("AUTH for-redis", "SET k old")
	r.expectCached(c, "k", "old")
	r.Eventually("the replica to have the key", func() bool { return heir.Do("GET", "k") == rig.Bulk("old") })
	heir.Must("SET", "k", "new")

	sentinels.Failover()
	namedAt := time.Now()
	r.awaitPrimary(heir.Addr)
	c.ExpectClosed()
	c = r.Client("AUTH for-redis")
	c.Expect("GET k", rig.Bulk("new"))
	t.Logf("a client read from the new primary %v after a sentinel named it", time.Since(namedAt).Round(time.Millisecond))

	c.Expect("INCR n", rig.Integer(1))
	if got := heir.Do("GET", "n"); got != rig.Bulk("1") {
		t.Errorf("the new primary has %q of a write", got)
	}
	r.expectCached(c, "k", "new")
}

func TestSentinelFailoverUnderLoadHangsNobodyAndDoublesNothing(t *testing.T) {
	t.Parallel()
	redis, heir := rig.Sentinel(t, 1)
	primary, r := redis.Servers[0], start(t, redis.Addr)
	l := r.startLoad("a:", "b:", crash)
	r.Eventually("replication to begin", func() bool { return heir.Do("GET", l.page) == rig.Bulk(pageValue) })
	l.advance()

	primary.Stop()
	r.Eventually("the promotion", heir.IsPrimary)
	promotedAt := time.Now()
	r.awaitPrimary(heir.Addr)
	t.Logf("the promotion was followed after %v", time.Since(promotedAt).Round(time.Millisecond))
	l.advance()
	l.awaitHitsAndMerges()
	l.finish(heir)
}

func TestSentinelPasswordFileIsReadAgainOnReload(t *testing.T) {
	t.Parallel()
	sentinels := redistest.StartSentinels(t, redistest.Start(t), "main", 1, "right")
	file := secretFile(t, "mistaken")
	r := start(t, rig.SentinelURL("redis", "", sentinels), "--sentinel-password-file", file)
	if refusal := r.Dial().Read(); !strings.Contains(refusal, "WRONGPASS") || strings.Contains(refusal, "mistaken") {
		t.Fatalf("got %q, want the reason without the password", refusal)
	}

	writeFile(t, file, "right")
	r.Reload()
	r.awaitAnew("PING", rig.Pong)
}
