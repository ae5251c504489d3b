package persist

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/config"
	"heatsink/internal/control/events"
	"heatsink/internal/feature"
	"heatsink/internal/feature/change"
	"heatsink/internal/feature/origin"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
)

var servers origintest.Servers

func TestMain(m *testing.M) {
	defer servers.Close()
	m.Run()
}

// runner is a script.Runner on one connection, which a test can interrupt.
type runner struct {
	mu     sync.Mutex
	conn   *redistest.Conn
	before func(command []string) error // may be nil
}

func (r *runner) Do(commands ...[]string) (replies [][]byte, err error) {
	for _, command := range commands {
		if r.before != nil {
			if err := r.before(command); err != nil {
				return nil, err
			}
		}
		r.mu.Lock()
		reply, err := r.conn.TryDo(command...)
		r.mu.Unlock()
		if err != nil {
			return nil, err
		}
		replies = append(replies, []byte(reply))
	}
	return replies, nil
}

var errKilled = errors.New("killed")

// atStep has f run before the nth command from now on, counted from 0, and reports whether
// that came. With dies, it and all later ones then fail.
func (r *runner) atStep(n int, dies bool, f func()) (came func() bool) {
	var sent atomic.Int64
	came = func() bool { return sent.Load() > int64(n) }
	r.before = func([]string) error {
		if sent.Add(1) == int64(n+1) {
			f()
		}
		if dies && came() {
			return errKilled
		}
		return nil
	}
	return came
}

// rig is a Redis, and a table with posts 1 to 9, each with 1000 views.
type rig struct {
	t     *testing.T
	redis *redistest.Conn
	addr  string
	db    *origintest.Database
	cfg   *config.Config
}

// The numbers of the rig's rules.
const (
	merging = iota
	adding
	copying
	owning
	addingToLoaded
)

var prefixes = []string{"views:", "added:", "copied:", "owner:", "loaded:"}

func onSQLite(t *testing.T) *rig {
	t.Parallel()
	db := servers.Database(t, origintest.SQLite)
	return newRig(t, db, db.URL+"&_pragma=foreign_keys(1)")
}

func newRig(t *testing.T, db *origintest.Database, url string) *rig {
	r := &rig{t: t, addr: redistest.Start(t).Addr, db: db}
	r.redis = redistest.Dial(t, r.addr)
	owner := "INTEGER"
	if db.Kind == origintest.SQLite {
		owner += " REFERENCES owners DEFERRABLE INITIALLY DEFERRED"
	}
	db.Exec("CREATE TABLE owners (id INTEGER PRIMARY KEY)")
	db.Exec("CREATE TABLE posts (id INTEGER PRIMARY KEY, views INTEGER, owner " + owner + ")")
	db.Fill("posts", 9, func(i int) string { return fmt.Sprintf("%d, 1000, NULL", i) })
	set, add := db.SQL("UPDATE posts SET views = ? WHERE id = ?"), db.SQL("UPDATE posts SET views = views + ? WHERE id = ?")
	path := filepath.Join(t.TempDir(), "heatsink.yaml")
	err := os.WriteFile(path, fmt.Appendf(nil, `
origins:
  shop: {url: %q, timeout: 1m}
rules:
  - match: "views:<id>"
    load: {origin: shop, query: %q, args: [id]}
    absent_reply: none
    persist: {origin: shop, query: %[3]q, args: [value, id], every: 1h}
  - match: "added:<id>"
    persist: {origin: shop, query: %[4]q, args: [delta.value, id], every: 1h}
  - match: "copied:<id>"
    persist: {origin: shop, query: %[3]q, args: [value, id], overwrite: true, every: 1h}
  - match: "owner:<id>"
    persist: {origin: shop, query: "UPDATE posts SET owner = ? WHERE id = ?", args: [value, id], overwrite: true, every: 1h}
  - match: "loaded:<id>"
    load: {origin: shop, query: %[2]q, args: [id]}
    persist: {origin: shop, query: %[4]q, args: [delta.value, id], every: 1h}
`, url, db.SQL("SELECT views FROM posts WHERE id = ?"), set, add), 0o600)
	if err == nil {
		r.cfg, err = config.Load([]string{"--config", path}, func(string) (string, bool) { return "", false })
	}
	if err != nil {
		t.Fatal(err)
	}
	return r
}

var (
	lookScript = change.Extend(script.New("look() save() return 0"))
	loadScript = change.Extend(script.New("look() rebase({v = ARGV[own]}, {}) save() return 0"))
)

// sidecar is a shard that runs only the steps that a test asks for.
type sidecar struct {
	*term
	t      *testing.T
	redis  *redistest.Conn
	remote *runner
}

// sidecar returns one that has taken the lock of the shard on a slot.
func (r *rig) sidecar(ruleNumber, slot int) *sidecar {
	run, origins := &runner{conn: redistest.Dial(r.t, r.addr)}, new(origin.Set)
	if err := origins.Update(r.cfg.Origins); err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(origins.Close)
	p := New(Config{Env: feature.Env{Own: func(int) script.Runner { return run }, Events: new(events.Log), Log: zap.NewNop()}, Origins: origins})
	j := p.newJob(&rule{r.cfg.Rules.Rule(ruleNumber), r.cfg.Rules}, false)
	j.upgrade.seen.Store(true)
	s := &sidecar{&term{shard: j.newShard(slot)}, r.t, r.redis, run}
	p.jobs[j.id], j.shards = j, map[int]*shard{slot: s.shard}
	s.takeOver()
	return s
}

// takeOver starts a term, as if the lock had run out.
func (s *sidecar) takeOver() {
	s.redis.Do("DEL", s.backlog.name("lock"))
	s.term = &term{shard: s.shard, token: rand.Text()}
	reply, err := s.backlog.call(bidScript, "lock state", s.token, "60000", rand.Text())
	s.must(err)
	s.ledger.id = reply.String()
}

func (s *sidecar) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// do runs commands on keys, and marks those as due. The next take finds what they did.
func (s *sidecar) do(commands ...string) {
	s.t.Helper()
	for _, command := range commands {
		args := strings.Fields(command)
		s.redis.Do(args...)
		s.must(s.mark([]dbkey.Key{{DB: 0, Name: args[1]}}, 0))
	}
}

func (s *sidecar) runOn(names []string, lua *script.Script, args ...string) {
	s.t.Helper()
	for _, name := range names {
		_, err := change.Of(dbkey.Key{Name: name}, s.rule.Load().Policy).Call(lua, args...).Run(s.remote)
		s.must(err)
	}
}

// record has the records of keys see what was done to them, as a guard does.
func (s *sidecar) record(names ...string) { s.runOn(names, lookScript) }

// load makes keys a row's value plus the changes that their records take it to lack, as a load does.
func (s *sidecar) load(row string, names ...string) { s.runOn(names, loadScript, row) }

// claimDue begins a round, and leaves it there.
func (s *sidecar) claimDue() *round {
	s.t.Helper()
	r := &round{term: s.term, rule: s.rule.Load()}
	s.must(r.begin(s.t.Context()))
	return r
}

// takeDue leaves a round just before it writes its rows.
func (s *sidecar) takeDue() (*round, []*row) {
	s.t.Helper()
	r := s.claimDue()
	rows, err := r.take(s.t.Context())
	s.must(err)
	return r, rows
}

func (s *sidecar) writeDue() error {
	_, err := s.term.writeDue(s.t.Context())
	return err
}

// finish writes until no mark is left.
func (s *sidecar) finish() {
	s.t.Helper()
	for range 5 {
		_, err := s.write(s.t.Context(), 2*time.Hour)
		if s.must(err); s.extent().marks == 0 {
			return
		}
	}
	s.t.Fatal("marks are left")
}

func (s *sidecar) extent() extent {
	s.t.Helper()
	x, err := s.backlog.measure()
	s.must(err)
	return x
}

func (r *rig) expectViews(want int, when string) {
	r.t.Helper()
	if got := r.db.Text("SELECT SUM(views) FROM posts WHERE id <= 2"); got != fmt.Sprint(2*want) {
		r.t.Fatalf("%s: two posts have %s views, want %d each", when, got, want)
	}
}
