// Package codec_test uses a sidecar as a Spring application and its operator would.
package codec_test

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"heatsink/internal/cli"
	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func java(text string) string { return "\xac\xed\x00\x05t\x00" + string(rune(len(text))) + text }

func command(t *testing.T, s *rig.Sidecar, stdin, name string, args ...string) string {
	t.Helper()
	var out strings.Builder
	p := cli.Process{Stdin: strings.NewReader(stdin), Stdout: &out, Stderr: io.Discard, Getenv: func(string) string { return "" }}
	if err := cli.Run(t.Context(), p, name, append(args, "--admin", s.AdminAddr().String())); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestJavaKeysAreMatchedShownAndGivenAsText(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Do("SET", java("sale:1"), "v")
	s := rig.Start(t, redis.Addr, "--key-codec", "java",
		rig.Config(t, `{threshold: 1000000, rules: [{match: "product:*", threshold: 3}]}`))
	c := s.Dial()
	s.Heat(c, "GET", java("product:7"))
	if got := command(t, s, "", "top", "--keys"); got != "product:7\n" {
		t.Errorf("top lists %q", got)
	}
	if got := command(t, s, "", "top", "--json"); !strings.Contains(got, `"product:7"`) || !strings.Contains(got, `"rO0ABXQACXByb2R1Y3Q6Nw=="`) {
		t.Errorf("the API lists %s", got)
	}
	if got := command(t, s, "sale:1\nsale:2\n", "prewarm", "-"); !strings.HasSuffix(got, "1 missing in Redis\n  missing: sale:2\n") {
		t.Errorf("prewarm says %q", got)
	}
	if got := s.Heat(c, "GET", java("sale:1")); got != redistest.Bulk("v") {
		t.Errorf("got %q", got)
	}
}

func TestJavaKeysAreLoadedPrewarmedAndPersistedByTheirText(t *testing.T) {
	t.Parallel()
	var servers origintest.Servers
	t.Cleanup(servers.Close)
	redis, db := redistest.Start(t), servers.Database(t, origintest.SQLite)
	db.Exec("CREATE TABLE posts (id INTEGER PRIMARY KEY, views INTEGER)")
	db.Exec("INSERT INTO posts VALUES (1, 100), (2, 200)")
	s := rig.Start(t, redis.Addr, rig.Config(t, fmt.Sprintf(`
key_codec: java
origins:
  shop: {url: %q}
rules:
  - match: "views:<id>"
    key_codec: java
    load: {origin: shop, query: "SELECT views FROM posts WHERE id = ?", args: [id]}
    prewarm: {query: "SELECT 1"}
    persist: {origin: shop, query: "UPDATE posts SET views = ? WHERE id = ?", args: [value, id], every: 100ms}`, db.URL)))
	redistest.Eventually(t, "it is prewarmed", func() bool { return redis.Do("GET", java("views:1")) == redistest.Bulk("100") })
	if got := s.Dial().Do("INCR", java("views:2")); got != ":201\r\n" {
		t.Fatalf("got %q", got)
	}
	redistest.Eventually(t, "it is persisted", func() bool { return db.Text("SELECT views FROM posts WHERE id = 2") == "201" })
}
