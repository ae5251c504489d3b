package origins

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"heatsink/internal/redis/topology"
	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const cannotLoad = "-ERR heatsink cannot load this key: origin shop: "

// shop is an origin called shop, and a Redis. The origin has posts 1 to 3, each
// with the title "post N", 200 views and 7 likes.
type shop struct {
	*testing.T
	db    *origintest.Database // nil for HTTP
	web   *service             // nil for SQL
	redis *rig.Redis

	timeout string // of the origin
}

func newShop(t *testing.T, db *origintest.Database) *shop {
	r := &shop{T: t, db: db, redis: rig.Single(t), timeout: "10s"}
	if db == nil {
		r.web = newService(t)
	} else {
		db.Exec("CREATE TABLE posts (id INTEGER PRIMARY KEY, title TEXT, views BIGINT, likes BIGINT)")
	}
	r.fill(3)
	return r
}

// onWeb is for what does not depend on the kind of origin, or has to hold up its answers.
func onWeb(t *testing.T) *shop {
	t.Parallel()
	return newShop(t, nil)
}

func onSQL(t *testing.T, test func(*shop)) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) { test(newShop(t, db)) })
}

func onEach(t *testing.T, test func(*shop)) {
	onSQL(t, test)
	t.Run("http", func(t *testing.T) { test(onWeb(t)) })
}

func (r *shop) clustered() *shop {
	r.redis.Servers[0].Stop()
	r.redis = rig.Cluster(r.T, 3, 0)
	return r
}

// fill makes the posts 1 to n.
func (r *shop) fill(n int) {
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
func (r *shop) setTitle(id int, title string) {
	if r.web != nil {
		r.web.set(id, title)
		return
	}
	if r.db.Exec("DELETE FROM posts WHERE id = ?", id); title != "" {
		r.db.Exec("INSERT INTO posts VALUES (?, ?, 200, 7)", id, title)
	}
}

// config fills in TITLE, STATS and IDS with what the origin takes for them.
func (r *shop) config(rules string) string {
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

func (r *shop) flags(rules string, more ...string) []string {
	return append([]string{rig.Config(r, r.config(rules))}, more...)
}

func (r *shop) start(rules string, more ...string) *rig.Sidecar {
	return rig.Start(r, r.redis.Addr, r.flags(rules, more...)...)
}

// awaitReady waits for as long as the sidecars keep querying, since a prewarm's time depends on the machine.
func (r *shop) awaitReady(sidecars ...*rig.Sidecar) {
	r.Helper()
	for _, s := range sidecars {
		for !s.Ready() {
			before := r.queries(sidecars...)
			redistest.Eventually(r, "the sidecar is ready", func() bool { return s.Ready() || r.queries(sidecars...) > before })
		}
	}
}

// sidecar is start, and waits until it is ready.
func (r *shop) sidecar(rules string, more ...string) *rig.Sidecar {
	s := r.start(rules, more...)
	r.awaitReady(s)
	return s
}

// beside names one of the keys that loads keep beside an application's key.
func beside(kind, key string) string {
	return "heatsink:load:" + kind + ":{" + topology.Tag(topology.Slot([]byte(key))) + "}:" + key
}

// queries counts what an HTTP origin has received, or else what the sidecars have sent.
func (r *shop) queries(sidecars ...*rig.Sidecar) (n int) {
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

// crowd has n clients, spread over addrs, send one command at once, and returns the replies.
func (r *shop) crowd(n int, addrs []string, command string) []string {
	replies := make([]string, n)
	rig.AtOnce(r, n, addrs, func(i int, c *redistest.Conn) {
		var err error
		if replies[i], err = c.TryDo(redistest.Words(command)...); err != nil {
			r.Error(err)
		}
	})
	return replies
}

// rewrite changes a sidecar's file, and does what SIGHUP does.
func (r *shop) rewrite(s *rig.Sidecar, path, yaml string) {
	if err := os.WriteFile(path, []byte(yaml), 0o600); err != nil {
		r.Fatal(err)
	}
	s.Reload()
}
