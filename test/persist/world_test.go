package persist

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// The ends of a persist section. With never, only a stop writes a key.
const (
	soon  = "every: 50ms, repair: 1h"
	never = "every: 1h"
)

// views is a rule that loads and writes one string for each post.
func views(schedule string) string {
	return `
  - match: "views:<id>"
    load: {origin: shop, query: "SELECT views FROM posts WHERE id = ?", args: [id]}
    persist: {origin: shop, query: "UPDATE posts SET views = ? WHERE id = ?", args: [value, id], ` + schedule + "}\n"
}

// copied is views for keys that hold the truth.
func copied(schedule string) string {
	return `
  - match: "views:<id>"
    persist: {origin: shop, query: "UPDATE posts SET views = ? WHERE id = ?", args: [value, id], overwrite: true, ` + schedule + "}\n"
}

// added is views for keys that hold only what is to be added.
func added(schedule string) string {
	return `
  - match: "views:<id>"
    persist: {origin: shop, query: "UPDATE posts SET views = views + ? WHERE id = ?", args: [delta.value, id], ` + schedule + "}\n"
}

// stats is a rule that loads and writes a hash for each post.
const stats = `
  - match: "stats:<id>"
    load: {origin: shop, query: "SELECT views, likes, visitors FROM posts WHERE id = ?", args: [id], as: hash}
    persist: {origin: shop, query: "UPDATE posts SET views = ?, likes = ? WHERE id = ?", args: [field.views, field.likes, id], ` + soon + "}\n"

// world is a Redis and a database with posts 1 to 10, each with 200 views and no likes.
type world struct {
	*rig.Redis
	db *origintest.Database

	url, timeout string // of the origin
	sentinel     int    // the views that awaitWritten has added
}

func newWorld(db *origintest.Database, redis *rig.Redis) *world {
	w := &world{Redis: redis, db: db, url: db.URL, timeout: "30s"}
	db.Exec("CREATE TABLE posts (id INTEGER PRIMARY KEY, views BIGINT CHECK (views >= 0), likes BIGINT, visitors BIGINT)")
	db.Fill("posts", 10, func(i int) string { return fmt.Sprintf("%d, 200, 0, 0", i) })
	return w
}

func onEachDatabase(t *testing.T, test func(*world)) {
	t.Parallel()
	servers.Each(t, func(t *testing.T, db *origintest.Database) { test(newWorld(db, rig.Single(t))) })
}

// onSQLite is for what does not depend on the database.
func onSQLite(t *testing.T) *world {
	t.Parallel()
	return newWorld(servers.Database(t, origintest.SQLite), rig.Single(t))
}

// onEachServer is for what SQLite lacks: users, and locks of single rows.
func onEachServer(t *testing.T, test func(*world)) {
	t.Parallel()
	for _, kind := range []origintest.Kind{origintest.MariaDB, origintest.Postgres} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(newWorld(servers.Database(t, kind), rig.Single(t)))
		})
	}
}

// onACluster gives the databases one cluster in turn, since it is slow to start.
func onACluster(t *testing.T, test func(*world)) {
	t.Parallel()
	cluster := rig.Cluster(t, 3, 0)
	for _, kind := range origintest.Kinds() {
		t.Run(string(kind), func(t *testing.T) {
			own := *cluster
			own.T = t // so that its sidecars stop before the next database's start
			w := newWorld(servers.Database(t, kind), &own)
			for _, node := range w.Servers {
				node.Do("FLUSHALL")
				node.Do("CONFIG", "RESETSTAT")
			}
			test(w)
		})
	}
}

// inDialect gives each query in some YAML the database's own placeholders.
func (w *world) inDialect(yaml string) string {
	return regexp.MustCompile(`query: "[^"]*"`).ReplaceAllStringFunc(yaml, w.db.SQL)
}

func (w *world) yaml(rules string) string {
	return fmt.Sprintf("origins:\n  shop: {url: %q, timeout: %s}\nrules:%s", w.url, w.timeout, w.inDialect(rules))
}

// flags has the path of the configuration file second, for tests that rewrite it.
func (w *world) flags(yaml string, more ...string) []string {
	return append([]string{"--config", rig.ConfigFile(w.T, yaml), "--threshold", "5", "--drain-timeout", "2m"}, more...)
}

// start returns once each rule has had its first repair pass, which could
// otherwise write a key that a test expects to be written for another reason.
func (w *world) start(rules string, more ...string) *rig.Sidecar {
	s := w.Start(w.flags(w.yaml(rules), more...)...)
	w.awaitFirstPasses(rules)
	return s
}

func (w *world) spawn(rules string) *rig.Process {
	p := w.Spawn(w.flags(w.yaml(rules))...)
	w.awaitFirstPasses(rules)
	return p
}

func (w *world) awaitFirstPasses(rules string) {
	w.T.Helper()
	w.await("the first repair passes end", func() bool {
		ended := 0
		for _, name := range w.stored("state") {
			ended += redistest.Number(w.T, w.Ask("HEXISTS "+name+" ended"))
		}
		return ended >= strings.Count(rules, "persist:")*len(w.Servers)
	})
}

func (w *world) await(what string, done func() bool) {
	w.T.Helper()
	asked := time.Tick(25 * time.Millisecond) // each look costs a query, or a connection
	redistest.Eventually(w.T, what, func() bool {
		if done() {
			return true
		}
		<-asked
		return false
	})
}

// stored returns the names of persist's keys that end in what.
func (w *world) stored(what string) (names []string) {
	for _, node := range w.Servers {
		found := node.Do("SCAN", "0", "COUNT", "100000", "MATCH", "heatsink:persist:v2:*:"+what)
		names = append(names, regexp.MustCompile(`heatsink:[^\r]*`).FindAllString(found, -1)...)
	}
	return names
}

// awaitWritten returns when all that was acknowledged before is in the rows. A mark is
// made a tick after its write, so it first sees one of its own through.
func (w *world) awaitWritten(s *rig.Sidecar) {
	w.T.Helper()
	s.Dial().RunPipeline("INCR views:10")
	w.sentinel++
	w.awaitColumn("views", 10, 200+w.sentinel)
	w.awaitNoMarks()
}

func (w *world) awaitNoMarks() {
	w.T.Helper()
	w.await("no mark is left", func() bool { return len(w.stored("[dt][ua]*")) == 0 })
}

func (w *world) column(name string, id int) string {
	w.T.Helper()
	return w.db.Text(fmt.Sprintf("SELECT %s FROM posts WHERE id = %d", name, id))
}

func (w *world) awaitColumn(name string, id, want int) {
	w.T.Helper()
	w.await(fmt.Sprintf("post %d has %d %s", id, want, name), func() bool { return w.column(name, id) == strconv.Itoa(want) })
}

func (w *world) expectColumn(name string, id, want int) {
	w.T.Helper()
	if got := w.column(name, id); got != strconv.Itoa(want) {
		w.T.Fatalf("post %d has %s %s, want %d", id, got, name, want)
	}
}

// lockPost has the test hold a row's lock, or on SQLite that of the file.
func (w *world) lockPost(id int) (unlock func()) {
	tx, err := w.db.DB.Begin()
	if err == nil {
		_, err = tx.Exec(fmt.Sprintf("UPDATE posts SET likes = 1 WHERE id = %d", id))
	}
	if err != nil {
		w.T.Fatal(err)
	}
	unlock = func() { _ = tx.Rollback() }
	w.T.Cleanup(unlock)
	return unlock
}
