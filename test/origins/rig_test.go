// Package origins tests load, reload, known and prewarm with several sidecars, on
// real databases, an HTTP service, and Redis alone and as a cluster.
package origins

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"heatsink/internal/redis/topology"
	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

// A test that stops these is not parallel at its top level.
var servers origintest.Servers

func TestMain(m *testing.M) {
	sidecartest.ServeIfSpawned()
	code := m.Run()
	servers.Close()
	os.Exit(code)
}

const (
	ok         = "+OK\r\n"
	null       = "$-1\r\n"
	cannotLoad = "-ERR heatsink cannot load this key: origin shop: "
)

var bulk = redistest.Bulk

// rig is an origin called shop, and a Redis. The origin has posts 1 to 3, each
// with the title "post N", 200 views and 7 likes.
type rig struct {
	*testing.T
	db      *origintest.Database // nil for HTTP
	web     *service             // nil for SQL
	redis   *redistest.Server    // nil for a cluster
	cluster *redistest.Cluster

	upstream string
	timeout  string // of the origin
}

func newRig(t *testing.T, db *origintest.Database) *rig {
	r := &rig{T: t, db: db, redis: redistest.Start(t), timeout: "10s"}
	r.upstream = r.redis.Addr
	if db == nil {
		r.web = newService(t)
	} else {
		db.Exec("CREATE TABLE posts (id INTEGER PRIMARY KEY, title TEXT, views BIGINT, likes BIGINT)")
	}
	r.fill(3)
	return r
}

// onWeb is for what does not depend on the kind of origin, or has to hold up its answers.
func onWeb(t *testing.T) *rig {
	t.Parallel()
	return newRig(t, nil)
}

func onSQL(t *testing.T, test func(*rig)) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) { test(newRig(t, db)) })
}

func onEach(t *testing.T, test func(*rig)) {
	onSQL(t, test)
	t.Run("http", func(t *testing.T) { test(onWeb(t)) })
}

func (r *rig) clustered() *rig {
	r.redis.Stop()
	r.redis, r.cluster = nil, redistest.StartCluster(r, 3, 0)
	for _, s := range r.cluster.Servers {
		s.Do("CONFIG", "SET", "cluster-node-timeout", "60000")
	}
	r.upstream = r.cluster.Addr
	return r
}

// fill makes the posts 1 to n.
func (r *rig) fill(n int) {
	if r.db != nil {
		r.db.Exec("DELETE FROM posts")
		r.db.Fill("posts", n, func(i int) string { return fmt.Sprintf("%d, 'post %[1]d', 200, 7", i) })
		return
	}
	for i := 1; i <= n; i++ {
		r.setTitle(i, fmt.Sprint("post ", i))
	}
}

// setTitle inserts or updates a post, or with "" deletes it.
func (r *rig) setTitle(id int, title string) {
	if r.web != nil {
		r.web.set(id, title)
		return
	}
	if r.db.Exec("DELETE FROM posts WHERE id = ?", id); title != "" {
		r.db.Exec("INSERT INTO posts VALUES (?, ?, 200, 7)", id, title)
	}
}

// config fills in TITLE, STATS and IDS with what the origin takes for them.
func (r *rig) config(rules string) string {
	url, sources := "", strings.NewReplacer("TITLE", `origin: shop, path: "/title/<id>"`, "STATS", `origin: shop, path: "/stats/<id>"`, "IDS", "path: /ids")
	if r.db == nil {
		url = r.web.URL
	} else {
		row := func(columns string) string {
			return r.db.SQL(`origin: shop, query: "SELECT ` + columns + ` FROM posts WHERE id = ?", args: [id]`)
		}
		url, sources = r.db.URL, strings.NewReplacer("TITLE", row("title"), "STATS", row("views, likes"), "IDS", `query: "SELECT id FROM posts ORDER BY id"`)
	}
	return fmt.Sprintf("origins:\n  shop: {url: %q, timeout: %s}\n  archive: {url: \"sqlite://%s/none.db\"}\nrules:%s",
		url, r.timeout, r.TempDir(), sources.Replace(rules))
}

const (
	usual = `
  - {match: "title:<id>", load: {TITLE, ttl: 1h}}
  - {match: "stats:<id>", load: {STATS, as: hash}}`

	// persisted has a rule whose keys Redis owns. They are written to no database.
	persisted = `
  - match: "stats:<id>"
    load: {STATS, as: hash, absent_ttl: 1h}
    persist: {origin: archive, query: "UPDATE posts SET views = ? WHERE id = ?", args: [field.views, id], every: 1h}`
)

func (r *rig) flags(rules string, more ...string) []string {
	return append([]string{"--config", sidecartest.ConfigFile(r, r.config(rules))}, more...)
}

func (r *rig) start(rules string, more ...string) *sidecartest.Sidecar {
	return sidecartest.Start(r, r.upstream, r.flags(rules, more...)...)
}

// sidecar is start, and waits until it is ready.
func (r *rig) sidecar(rules string, more ...string) *sidecartest.Sidecar {
	s := r.start(rules, more...)
	r.eventually("the sidecar is ready", s.Ready)
	return s
}

// direct runs a command on a key past the sidecars.
func (r *rig) direct(command string) string {
	args := strings.Fields(command)
	if r.cluster != nil {
		return r.cluster.Owner(args[1]).Do(args...)
	}
	return r.redis.Do(args...)
}

// beside names one of the keys that loads keep beside an application's key.
func beside(kind, key string) string {
	return "heatsink:load:" + kind + ":{" + topology.Tag(topology.Slot([]byte(key))) + "}:" + key
}

// queries counts what an HTTP origin has received, or else what the sidecars have sent.
func (r *rig) queries(sidecars ...*sidecartest.Sidecar) (n int) {
	if r.web != nil {
		return int(r.web.requests.Load())
	}
	for _, s := range sidecars {
		for _, o := range s.Origins().Origins {
			if o.Name == "shop" {
				n += int(o.Requests)
			}
		}
	}
	return n
}

func (r *rig) eventually(what string, done func() bool) {
	r.Helper()
	redistest.Eventually(r, what, done)
}

// expect sends commands as one pipeline. They alternate with how each reply starts.
func (r *rig) expect(c *redistest.Conn, commandsAndReplies ...string) {
	r.Helper()
	var raw strings.Builder
	for i := 0; i < len(commandsAndReplies); i += 2 {
		raw.WriteString(redistest.Encode(strings.Fields(commandsAndReplies[i])...))
	}
	c.SendRaw(raw.String())
	for i := 0; i < len(commandsAndReplies); i += 2 {
		if got, want := c.Read(), commandsAndReplies[i+1]; !strings.HasPrefix(got, want) {
			r.Fatalf("%s: got %q, want %q", commandsAndReplies[i], got, want)
		}
	}
}

// crowd has n clients, spread over addrs, send one command at once, and returns the replies.
func (r *rig) crowd(n int, addrs []string, command string) []string {
	conns, replies := make([]*redistest.Conn, n), make([]string, n)
	for i := range conns {
		conns[i] = redistest.Dial(r, addrs[i%len(addrs)])
	}
	var clients sync.WaitGroup
	for i, c := range conns {
		clients.Go(func() {
			defer c.Close()
			var err error
			if replies[i], err = c.TryDo(strings.Fields(command)...); err != nil {
				r.Error(err)
			}
		})
	}
	clients.Wait()
	return replies
}

// api returns the status and body of a request, and decodes the body into reply unless that is nil.
func (r *rig) api(method, url, body string, reply any) (int, string) {
	r.Helper()
	request, _ := http.NewRequest(method, url, strings.NewReader(body))
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		r.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	if reply != nil {
		if err := json.Unmarshal(text, reply); err != nil {
			r.Fatalf("%s: %v", text, err)
		}
	}
	return response.StatusCode, string(text)
}

func (r *rig) number(reply string) (n int) {
	r.Helper()
	if _, err := fmt.Sscanf(reply, ":%d", &n); err != nil {
		r.Fatalf("got %q, want a number", reply)
	}
	return n
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func between(t testing.TB, got, least, most int) {
	t.Helper()
	if got < least || got > most {
		t.Errorf("got %d, want %d to %d", got, least, most)
	}
}

// rewrite changes a sidecar's file, and does what SIGHUP does.
func (r *rig) rewrite(s *sidecartest.Sidecar, path, yaml string) {
	if err := os.WriteFile(path, []byte(yaml), 0o600); err != nil {
		r.Fatal(err)
	}
	s.Reload()
}
