// Package persist tests persist rules with several sidecars, on real Redis
// servers and real databases.
package persist

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

// One test at a time stops the servers of crashing. The others share the rest.
var servers, crashing origintest.Servers

func TestMain(m *testing.M) {
	sidecartest.ServeIfSpawned()
	_ = flag.Set("test.parallel", "6") // the tests mostly wait for a schedule
	goleak.VerifyTestMain(thenStopServers{m})
}

type thenStopServers struct{ *testing.M }

func (m thenStopServers) Run() int {
	defer servers.Close()
	defer crashing.Close()
	return m.M.Run()
}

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
	t       *testing.T
	db      *origintest.Database
	addr    string
	nodes   []*redistest.Server
	cluster *redistest.Cluster

	url, timeout string // of the origin
	sentinel     int    // the views that awaitWritten has added
}

func newWorld(t *testing.T, db *origintest.Database, nodes ...*redistest.Server) *world {
	w := &world{t: t, db: db, addr: nodes[0].Addr, nodes: nodes, url: db.URL, timeout: "30s"}
	db.Exec("CREATE TABLE posts (id INTEGER PRIMARY KEY, views BIGINT CHECK (views >= 0), likes BIGINT, visitors BIGINT)")
	db.Fill("posts", 10, func(i int) string { return fmt.Sprintf("%d, 200, 0, 0", i) })
	return w
}

func onEachDatabase(t *testing.T, test func(*world)) {
	t.Parallel()
	servers.Each(t, func(t *testing.T, db *origintest.Database) { test(newWorld(t, db, redistest.Start(t))) })
}

// onSQLite is for what does not depend on the database.
func onSQLite(t *testing.T) *world {
	t.Parallel()
	return newWorld(t, servers.Database(t, origintest.SQLite), redistest.Start(t))
}

// onEachServer is for what SQLite lacks: users, and locks of single rows.
func onEachServer(t *testing.T, test func(*world)) {
	t.Parallel()
	for _, kind := range []origintest.Kind{origintest.MariaDB, origintest.Postgres} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(newWorld(t, servers.Database(t, kind), redistest.Start(t)))
		})
	}
}

// onACluster gives the databases one cluster in turn, since it is slow to start.
func onACluster(t *testing.T, test func(*world)) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0, "--cluster-node-timeout", "60000")
	for _, kind := range origintest.Kinds() {
		t.Run(string(kind), func(t *testing.T) {
			w := newWorld(t, servers.Database(t, kind), cluster.Servers...)
			w.cluster = cluster
			for _, node := range w.nodes {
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

func (w *world) flags(yaml string, more ...string) []string {
	return append([]string{"--config", sidecartest.ConfigFile(w.t, yaml), "--threshold", "5", "--drain-timeout", "2m"}, more...)
}

// start returns once each rule has had its first repair pass, which could
// otherwise write a key that a test expects to be written for another reason.
func (w *world) start(rules string, more ...string) *sidecartest.Sidecar {
	s := sidecartest.Start(w.t, w.addr, w.flags(w.yaml(rules), more...)...)
	w.awaitFirstPasses(rules)
	return s
}

func (w *world) spawn(rules string) *sidecartest.Process {
	p := sidecartest.Spawn(w.t, w.addr, w.flags(w.yaml(rules))...)
	w.awaitFirstPasses(rules)
	return p
}

func (w *world) awaitFirstPasses(rules string) {
	w.t.Helper()
	w.await("the first repair passes end", func() bool {
		ended := 0
		for _, name := range w.stored("state") {
			ended += number(w.t, w.direct("HEXISTS "+name+" ended"))
		}
		return ended >= strings.Count(rules, "persist:")*len(w.nodes)
	})
}

func (w *world) await(what string, done func() bool) {
	w.t.Helper()
	asked := time.Tick(25 * time.Millisecond) // each look costs a query, or a connection
	redistest.Eventually(w.t, what, func() bool {
		if done() {
			return true
		}
		<-asked
		return false
	})
}

// direct runs a command, whose key comes first, past the sidecars.
func (w *world) direct(command string) string {
	args, node := strings.Fields(command), w.nodes[0]
	if w.cluster != nil {
		node = w.cluster.Owner(args[1])
	}
	return node.Do(args...)
}

// stored returns the names of persist's keys that end in what.
func (w *world) stored(what string) (names []string) {
	for _, node := range w.nodes {
		found := node.Do("SCAN", "0", "COUNT", "100000", "MATCH", "heatsink:persist:v2:*:"+what)
		names = append(names, regexp.MustCompile(`heatsink:[^\r]*`).FindAllString(found, -1)...)
	}
	return names
}

// awaitWritten returns when all that was acknowledged before is in the rows. A mark is
// made a tick after its write, so it first sees one of its own through.
func (w *world) awaitWritten(s *sidecartest.Sidecar) {
	w.t.Helper()
	send(w.t, s.Dial(), "INCR views:10")
	w.sentinel++
	w.awaitColumn("views", 10, 200+w.sentinel)
	w.awaitNoMarks()
}

func (w *world) awaitNoMarks() {
	w.t.Helper()
	w.await("no mark is left", func() bool { return len(w.stored("[dt][ua]*")) == 0 })
}

func (w *world) column(name string, id int) string {
	w.t.Helper()
	return w.db.Text(fmt.Sprintf("SELECT %s FROM posts WHERE id = %d", name, id))
}

func (w *world) awaitColumn(name string, id, want int) {
	w.t.Helper()
	w.await(fmt.Sprintf("post %d has %d %s", id, want, name), func() bool { return w.column(name, id) == strconv.Itoa(want) })
}

func (w *world) expectColumn(name string, id, want int) {
	w.t.Helper()
	if got := w.column(name, id); got != strconv.Itoa(want) {
		w.t.Fatalf("post %d has %s %s, want %d", id, got, name, want)
	}
}

// lockPost has the test hold a row's lock, or on SQLite that of the file.
func (w *world) lockPost(id int) (unlock func()) {
	tx, err := w.db.DB.Begin()
	if err == nil {
		_, err = tx.Exec(fmt.Sprintf("UPDATE posts SET likes = 1 WHERE id = %d", id))
	}
	if err != nil {
		w.t.Fatal(err)
	}
	unlock = func() { _ = tx.Rollback() }
	w.t.Cleanup(unlock)
	return unlock
}

// send runs commands as one pipeline, fails at an error, and returns the last reply.
func send(t *testing.T, c *redistest.Conn, commands ...string) (last string) {
	t.Helper()
	var raw strings.Builder
	for _, command := range commands {
		raw.WriteString(redistest.Encode(strings.Fields(command)...))
	}
	c.SendRaw(raw.String())
	for _, command := range commands {
		if last = c.Read(); last[0] == '-' {
			t.Fatalf("%s: %s", command, last)
		}
	}
	return last
}

func expect(t *testing.T, c *redistest.Conn, command, want string) {
	t.Helper()
	if got := c.Do(strings.Fields(command)...); got != want {
		t.Fatalf("%s: got %q, want %q", command, got, want)
	}
}

var number = redistest.Number

// stat reads a figure of /api/v1/status.
func stat(t *testing.T, adminURL, name string) int {
	t.Helper()
	request, _ := http.NewRequest(http.MethodGet, adminURL+"/api/v1/status", nil)
	request.Close = true
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	var status struct{ Stats map[string]int }
	err = json.NewDecoder(reply.Body).Decode(&status)
	value, ok := status.Stats[name]
	if err != nil || !ok {
		t.Fatalf("the status has no %s: %v", name, err)
	}
	return value
}

func (w *world) awaitEvent(s *sidecartest.Sidecar, detail string) {
	w.t.Helper()
	w.await("the event "+detail, func() bool {
		events, _ := s.Events().After(0)
		for _, e := range events {
			if e.Kind == "persist" && strings.Contains(e.Detail, detail) {
				return true
			}
		}
		return false
	})
}
