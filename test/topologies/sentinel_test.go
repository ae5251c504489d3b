package topologies_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
)

func sentinelURL(scheme, credentials string, s *redistest.Sentinels) string {
	return scheme + "+sentinel://" + credentials + strings.Join(s.Addrs, ",") + "/" + s.Name
}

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
	r := start(t, sentinelURL("redis", ":for-redis@", sentinels), "--sentinel-password-file", secretFile(t, "for-sentinels\n"))
	c := r.client("AUTH for-redis", "SET k old")
	r.expectCached(c, "k", "old")
	r.eventually("the replica to have the key", func() bool { return heir.Do("GET", "k") == bulk("old") })
	must(t, heir, "SET", "k", "new")

	sentinels.Failover()
	namedAt := time.Now()
	r.awaitPrimary(heir.Addr)
	c.ExpectClosed()
	c = r.client("AUTH for-redis")
	r.expect(c, "GET k", bulk("new"))
	t.Logf("a client read from the new primary %v after a sentinel named it", time.Since(namedAt).Round(time.Millisecond))

	r.expect(c, "INCR n", integer(1))
	if got := heir.Do("GET", "n"); got != bulk("1") {
		t.Errorf("the new primary has %q of a write", got)
	}
	r.expectCached(c, "k", "new")
}

func TestSentinelFailoverUnderLoadHangsNobodyAndDoublesNothing(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	heir := redistest.StartReplica(t, primary)
	sentinels := redistest.StartSentinels(t, primary, "main", 1, "")
	r := start(t, sentinelURL("redis", "", sentinels))
	l := r.startLoad("a:", "b:", crash)
	r.eventually("replication to begin", func() bool { return heir.Do("GET", l.page) == bulk(pageValue) })
	l.advance()

	primary.Stop()
	r.eventually("the promotion", heir.IsPrimary)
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
	r := start(t, sentinelURL("redis", "", sentinels), "--sentinel-password-file", file)
	if refusal := r.Dial().Read(); !strings.Contains(refusal, "WRONGPASS") || strings.Contains(refusal, "mistaken") {
		t.Fatalf("got %q, want the reason without the password", refusal)
	}

	writeFile(t, file, "right")
	r.Reload()
	r.awaitAnew("PING", pong)
}
