package origin

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
)

var servers origintest.Servers

func TestMain(m *testing.M) {
	code := m.Run()
	servers.Close()
	os.Exit(code)
}

func configFor(t testing.TB, url string) Config {
	t.Helper()
	address, err := ParseAddress(url)
	if err != nil {
		t.Fatal(err)
	}
	return Config{Name: "shop", Address: address, MaxConns: 2, Timeout: 10 * time.Second, MaxSize: 100}
}

func open(t testing.TB, cfg Config) *Origin {
	t.Helper()
	o, err := Open(cfg, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(o.Close)
	return o
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func is(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

// cell is what a caller sees of a Column.
type cell struct {
	name, value string
	kind        Type
}

func shown(row []Column) (cells []cell) {
	for _, c := range row {
		cells = append(cells, cell{c.Name, c.Value, c.Type})
	}
	return cells
}

func withPosts(t *testing.T, db *origintest.Database) *Origin {
	db.Exec("CREATE TABLE posts (id INTEGER PRIMARY KEY, title TEXT, views BIGINT CHECK (views >= 0), score DOUBLE PRECISION)")
	db.Exec("INSERT INTO posts VALUES (1, 'é''; --', 9007199254740993, 0.5), (2, NULL, 0, NULL), (3, ?, 0, 0)", strings.Repeat("x", 101))
	return open(t, configFor(t, db.URL))
}

func TestRowsComeAsText(t *testing.T) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		o, query := withPosts(t, db), db.SQL("SELECT title, views, score FROM posts WHERE id = ?")
		row, err := o.Row(t.Context(), query, "1")
		is(t, err, nil)
		equal(t, shown(row), []cell{{"title", "é'; --", Text}, {"views", "9007199254740993", Literal}, {"score", "0.5", Literal}})
		row, _ = o.Row(t.Context(), query, "2")
		equal(t, shown(row), []cell{{"title", "", Null}, {"views", "0", Literal}, {"score", "", Null}})

		_, err = o.Row(t.Context(), query, "3")
		is(t, err, ErrRefused) // too large
		_, err = o.Row(t.Context(), "SELECT id FROM posts")
		is(t, err, ErrRefused)

		row, err = o.Row(t.Context(), db.SQL("SELECT id FROM posts WHERE title = ?"), "é'; --")
		is(t, err, nil)
		equal(t, row[0].Value, "1")
	})
}

func TestOddIDsAndBadQueriesLeaveTheBreakerClosed(t *testing.T) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		o, query := withPosts(t, db), db.SQL("SELECT title FROM posts WHERE id = ?")
		for _, id := range []string{"4", "abc", "x' OR '1'='1", "0 OR 1=1", "99999999999999999999", "\xff", "a\x00b", "?", "a\nb"} {
			if _, err := o.Row(t.Context(), query, id); !errors.Is(err, ErrAbsent) {
				t.Errorf("%q: %v", id, err)
			}
		}
		for range tripAfter + 1 {
			_, err := o.Row(t.Context(), "SELECT nothing FROM nowhere")
			is(t, err, ErrRefused)
			_, err = o.Row(t.Context(), query)
			is(t, err, ErrRefused)
		}
		equal(t, o.Stats().Up, true)
	})
}

func TestEachDatabaseComparesAnIDByItsOwnRules(t *testing.T) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		if db.Kind == origintest.Postgres {
			db.URL += "&default_query_exec_mode=exec" // as behind a pooler
		}
		o, query := withPosts(t, db), db.SQL("SELECT views FROM posts WHERE id = ?")
		_, err := o.Row(t.Context(), query, "02")
		is(t, err, nil)
		_, err = o.Row(t.Context(), query, "2x")
		is(t, err, ErrAbsent)
	})
}

func TestListStreamsIDs(t *testing.T) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		o := withPosts(t, db)
		var got []string
		is(t, o.List(t.Context(), "SELECT id, score FROM posts ORDER BY id", func(id []string) error {
			got = append(got, strings.Join(id, "/"))
			return nil
		}), nil)
		equal(t, got, []string{"1/0.5", "3/0"})

		enough := errors.New("enough")
		is(t, o.List(t.Context(), "SELECT id FROM posts", func([]string) error { return enough }), enough)
		equal(t, o.Stats().Busy, 0)
	})
}

func TestPrepareChecksAQueryWithoutRunningIt(t *testing.T) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		o, update := withPosts(t, db), db.SQL("UPDATE posts SET views = 5 WHERE id > ? OR id > 0")
		is(t, o.Ping(t.Context()), nil)
		is(t, o.Prepare(t.Context(), update, 1), nil)
		is(t, o.Prepare(t.Context(), update, 0), ErrRefused)
		is(t, o.Prepare(t.Context(), update, 2), ErrRefused)
		_ = o.Prepare(t.Context(), "SELECT 1; UPDATE posts SET views = 5", 0) // only SQLite takes two statements
		is(t, o.Prepare(t.Context(), "SELECT nothing FROM posts", 0), ErrRefused)
		equal(t, db.Text("SELECT views FROM posts WHERE id = 2"), "0")
	})
}

func TestAWrongPasswordOrFileIsNamedWithoutThePassword(t *testing.T) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		cfg := configFor(t, strings.NewReplacer(origintest.Password, "wr0ng", "origin.db", "missing.db").Replace(db.URL))
		o := open(t, cfg)
		err := o.Ping(t.Context())
		if err == nil || errors.Is(err, ErrRefused) || !strings.HasPrefix(err.Error(), "origin shop: ") {
			t.Fatalf("got %v", err)
		}
		if shown := fmt.Sprintf("%v %+v %#v %+v", err, cfg, cfg, o.Stats()); strings.Contains(shown, "wr0ng") {
			t.Error(shown)
		}
	})
}

func TestTheBreakerOpensInAnOutageAndClosesAfterIt(t *testing.T) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		cfg, changes := configFor(t, db.URL), make(chan bool, 16)
		if db.Kind == origintest.SQLite {
			cfg.Timeout = 200 * time.Millisecond
		}
		o, err := Open(cfg, func(_ string, up bool) { changes <- up })
		is(t, err, nil)
		defer o.Close()
		ask := func() error {
			_, err := o.Row(t.Context(), "SELECT count(*) FROM origintest")
			return err
		}
		redistest.Eventually(t, "an answer", func() bool { return ask() == nil })

		db.Stop()
		for i := range tripAfter {
			if err := ask(); err == nil || errors.Is(err, ErrRefused) || errors.Is(err, ErrAbsent) {
				t.Fatalf("attempt %d: %v", i, err)
			}
		}
		equal(t, <-changes, false)
		redistest.Eventually(t, "a query that is not sent", func() bool { return errors.Is(ask(), ErrOpen) })

		db.Restart()
		redistest.Eventually(t, "an answer", func() bool { return ask() == nil })
		equal(t, <-changes, true)
	})
}

func TestAReloadKeepsTheOriginsThatHaveNotChanged(t *testing.T) {
	var set Set
	defer set.Close()
	kept := configFor(t, servers.Database(t, origintest.SQLite).URL)
	changed, removed := kept, kept
	changed.Name, removed.Name = "changed", "removed"
	is(t, set.Update([]Config{kept, changed, removed}), nil)
	before := map[string]*Origin{}
	for _, name := range []string{"shop", "changed", "removed"} {
		before[name], _ = set.Get(name)
	}

	changed.MaxConns++
	is(t, set.Update([]Config{kept, changed}), nil)
	for name, old := range before {
		now, err := set.Get(name)
		equal(t, now == old, name == "shop")
		equal(t, old.Ping(t.Context()) == nil, name == "shop")
		equal(t, err == nil, name != "removed")
	}
}
