package codec_test

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const (
	loadViews    = `load: {origin: shop, query: "SELECT views FROM posts WHERE id = ?", args: [id]}`
	persistViews = `persist: {origin: shop, query: "UPDATE posts SET views = ? WHERE id = ?", args: [value, id], every: 50ms}`
	loadStats    = `load: {origin: shop, query: "SELECT views FROM posts WHERE id = ?", args: [id], as: hash}`
	both         = loadViews + ", " + persistViews

	none = "$-1\r\n"
	ok   = "+OK\r\n"
)

// shop is a sidecar whose origin has post 7, with 1000 views.
type shop struct {
	*testing.T
	redis *redistest.Server
	db    *origintest.Database
	conn  *redistest.Conn
	admin string
}

func openShop(t *testing.T, kind origintest.Kind, rules []string, flags ...string) shop {
	t.Helper()
	var servers origintest.Servers
	t.Cleanup(servers.Close)
	redis, db := redistest.Start(t), servers.Database(t, kind)
	db.Exec("CREATE TABLE posts (id INTEGER PRIMARY KEY, views INTEGER)")
	db.Exec("INSERT INTO posts VALUES (7, 1000)")
	file := rig.ConfigFile(t, fmt.Sprintf("{origins: {shop: {url: %q}}, rules: [{%s}]}", db.URL, strings.Join(rules, "}, {")))
	sidecar := rig.Start(t, redis.Addr, append(flags, "--config", file)...)
	return shop{t, redis, db, sidecar.Dial(), sidecar.AdminURL}
}

func (s shop) answers(want string, args ...string) {
	s.Helper()
	if got := s.conn.Do(args...); got != want {
		s.Errorf("%q: got %q, want %q", args, got, want)
	}
}

func (s shop) refuses(naming string, args ...string) {
	s.Helper()
	if got := s.conn.Do(args...); !strings.HasPrefix(got, "-ERR heatsink refuses the key") || !strings.Contains(got, naming) {
		s.Errorf("%q: got %q, want an error that names %s", args, got, naming)
	}
}

func (s shop) awaitViews(want string) {
	s.Helper()
	redistest.Eventually(s, "the row has "+want, func() bool { return s.db.Text("SELECT views FROM posts") == want })
}

func TestAnotherSpellingOfAnIDNeverReachesItsRow(t *testing.T) {
	t.Parallel()
	for _, kind := range []origintest.Kind{origintest.SQLite, origintest.MariaDB} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			s := openShop(t, kind, []string{`match: "views:<id>", ` + both, `match: "typed:<id:int>", ` + both})
			s.answers(":1500\r\n", "INCRBY", "views:7", "500")
			for _, id := range []string{"07", "+7", " 7", "7.0", "7e0", "7:reviews", "7\r\n+OK"} {
				s.refuses("<id:int>, <id:word> or <id:text>", "GET", "views:"+id)
				s.refuses("<id:int>", "INCR", "views:"+id)
				s.answers(none, "GET", "typed:"+id)
				s.answers(":1\r\n", "INCR", "typed:"+id)
			}
			s.refuses(`"views:07"`, "MGET", "views:7", "views:07")
			s.refuses("<id:int>", "EVAL", "return 1", "1", "views:07")
			s.answers(none, "GET", "views:alice")
			s.answers(redistest.Bulk("1501"), "EVAL", "return tostring(redis.call('INCR', KEYS[1]))", "1", "views:7")
			s.awaitViews("1501")
			s.answers(redistest.Bulk("1501"), "GET", "typed:7")
		})
	}
}

func TestARefusedKeyFailsItsTransactionAndCanBeDeleted(t *testing.T) {
	t.Parallel()
	s := openShop(t, origintest.SQLite, []string{`match: "views:<id>", ` + both}, "--observe")
	s.answers(ok, "MULTI")
	s.answers("+QUEUED\r\n", "SET", "other", "1")
	s.refuses("<id:int>", "INCR", "views:07")
	if got := s.conn.Do("EXEC"); !strings.HasPrefix(got, "-EXECABORT") {
		t.Errorf("EXEC got %q", got)
	}
	s.answers(none, "GET", "other")

	s.redis.Do("MSET", "views:07", "1", "views:+7", "1")
	s.answers(":1\r\n", "DEL", "views:07")
	s.answers(ok, "WATCH", "views:+7")
	s.answers(ok, "MULTI")
	s.answers("+QUEUED\r\n", "UNLINK", "views:+7")
	s.answers("*1\r\n:1\r\n", "EXEC")
	if got := s.conn.Do("NO.SUCH", "filter", "views:07"); !strings.HasPrefix(got, "-ERR unknown command") {
		t.Errorf("an unknown command got %q", got)
	}
}

func TestARuleHasOneDatabase(t *testing.T) {
	t.Parallel()
	s := openShop(t, origintest.SQLite, []string{
		`match: "views:<id:int>", ` + both, `match: "one:<id:int>", db: 1, ` + both, `match: "read:<id:int>", ` + loadViews,
	})
	s.answers(none, "GET", "one:7")
	s.answers(":1\r\n", "INCR", "one:7")
	s.refuses("db: N", "COPY", "one:7", "views:7", "DB", "1")
	s.answers(ok, "SELECT", "1")
	s.refuses("db: N", "INCR", "views:7")
	s.answers(redistest.Bulk("1000"), "GET", "read:7")
	s.answers(":1001\r\n", "INCR", "one:7")
	s.awaitViews("1001")
}

func TestARuleHasOneSpellingOfItsKeysWhateverTheSetting(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"plain", "java"} {
		s := openShop(t, origintest.SQLite, []string{
			`match: "j:<id:int>", key_codec: java, prewarm: {query: "SELECT 7"}, ` + both,
			`match: "p:<id:int>", key_codec: plain, prewarm: {query: "SELECT 7"}, ` + loadViews,
		}, "--key-codec", setting)
		redistest.Eventually(t, "both are prewarmed", func() bool { return s.redis.Do("EXISTS", java("j:7"), "p:7") == ":2\r\n" })
		s.refuses("key_codec: java", "INCR", "j:7")
		s.refuses("key_codec: plain", "GET", java("p:7"))
		s.answers(":1001\r\n", "INCR", java("j:7"))
		s.awaitViews("1001")
		if got := s.redis.Do("EXISTS", "j:7", java("p:7")); got != ":0\r\n" {
			t.Errorf("twins: %q", got)
		}
	}
}

func TestAnotherSpellingOfAFieldIsRefused(t *testing.T) {
	t.Parallel()
	s := openShop(t, origintest.SQLite, []string{`match: "plain:<id:int>", ` + loadStats, `match: "json:<id:int>", field_codec: json, ` + loadStats})
	s.refuses("field_codec: json", "HINCRBY", "plain:7", `"views"`, "1")
	s.refuses("field_codec: java", "HMGET", "plain:7", "views", java("views"))
	s.refuses("field_codec: plain", "HGET", "json:7", "views")
	s.answers(":2\r\n", "HSET", "plain:7", `"note"`, "1", "label", `"views"`)
	s.answers(":1001\r\n", "HINCRBY", "plain:7", "views", "1")
	s.answers(":1001\r\n", "HINCRBY", "json:7", `"views"`, "1")
}

func TestTheAPIShowsHowARuleBindsItsKeys(t *testing.T) {
	t.Parallel()
	s := openShop(t, origintest.SQLite, []string{`match: "stats:<id:int>", key_codec: java, field_codec: json, prewarm: {top: 9}, ` + loadStats +
		`, persist: {origin: shop, query: "UPDATE posts SET views = ? WHERE id = ?", args: [field.views, id], overwrite: true}`})
	body := rig.Get(t, s.admin+"/api/v1/rules")
	for _, want := range []string{
		`"db":0`, `"key_codec":"java"`, `"field_codec":"json"`, `"on_error":"error"`, `"top":9`, `"args":["field.views","id"]`, `"overwrite":true`,
	} {
		if !strings.Contains(strings.Join(strings.Fields(body), ""), want) {
			t.Errorf("no %s in %s", want, body)
		}
	}
}
