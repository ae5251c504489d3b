package inspect_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"heatsink/internal/cli/inspect"
	"heatsink/internal/config"
	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

var servers origintest.Servers

func TestMain(m *testing.M) {
	defer servers.Close()
	m.Run()
}

func load(t *testing.T, yaml string, flags ...string) *config.Config {
	t.Helper()
	cfg, err := config.Load(append(flags, "--config", rig.ConfigFile(t, yaml)), func(string) (string, bool) { return "", false })
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

// expectLines wants a line for each pattern, in which … stands for anything.
func expectLines(t *testing.T, output string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		found := false
		for line := range strings.Lines(output) {
			rest, matches := strings.Join(strings.Fields(line), " "), true
			for part := range strings.SplitSeq(pattern, "…") {
				if _, rest, matches = strings.Cut(rest, part); !matches {
					break
				}
			}
			found = found || matches
		}
		if !found {
			t.Errorf("no line %q in:\n%s", pattern, output)
		}
	}
}

// check wants a failure exactly if one is among the patterns.
func check(t *testing.T, cfg *config.Config, patterns ...string) string {
	t.Helper()
	var out strings.Builder
	err := inspect.Check(t.Context(), &out, cfg)
	want := strings.Count(strings.Join(patterns, "\n"), "FAIL")
	if strings.Count(out.String(), "FAIL") != want || (err != nil) != (want > 0) {
		t.Errorf("got %v, and want %d failures, in:\n%s", err, want, &out)
	}
	expectLines(t, out.String(), patterns...)
	return out.String()
}

func explain(t *testing.T, cfg *config.Config, key string) string {
	t.Helper()
	var out strings.Builder
	if err := inspect.Explain(&out, cfg, key); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

const shop = `
origins:
  shop: {url: "sqlite:///nowhere/shop.db"}
rules:
  - {match: "lock:*", cache: false, merge: false}
  - {match: "page:*", threshold: 5, refresh: {mode: early-miss, before: 5s}, lease: 500ms, jitter: 10%}
  - match: "stats:<id>"
    load: {origin: shop, query: "SELECT views FROM posts WHERE id = ?", args: [id], as: hash}
    persist: {origin: shop, query: "UPDATE posts SET views = ? WHERE id = ?", args: [field.views, id], every: 7s}
`

func TestExplainNamesTheRuleAndWhatItDoes(t *testing.T) {
	cfg := load(t, shop)
	expectLines(t, explain(t, cfg, "other"), "rule none matches", "hot from 100 accesses in 1s", "cache while hot, for up to 1s")
	expectLines(t, explain(t, cfg, "lock:1"), `rule 1, "lock:*"`, "cache never", "merge never")
	expectLines(t, explain(t, cfg, "page:1"), "from 5 accesses", "early-miss…5s", "lease…500ms", "jitter…10%")
	expectLines(t, explain(t, cfg, "stats:42"), "load…as hash from shop: SELECT views", `with id = "42"`,
		"persist every 7s", `with its field views, id = "42"`)
	expectLines(t, explain(t, load(t, shop+"    key_codec: java", "--key-codec", "java"), "stats:42"), `in Redis "\xac\xed\x00\x05t\x00\bstats:42"`, `with id = "42"`)
	if out := explain(t, cfg, "stats:\x1b[2J\xff"); strings.ContainsAny(out, "\x1b\ufffd") {
		t.Errorf("a key reached the terminal as it was: %q", out)
	}
}

func TestCheckPassesWhatWorksAndStoresNothing(t *testing.T) {
	t.Parallel()
	redis, dir := redistest.Start(t), t.TempDir()
	cfg := load(t, `rules: [{match: "likes:*", split: 4}]`, "--upstream", redis.Addr, "--fleet", "shop", "--state-dir", filepath.Join(dir, "a", "b"))
	if out := check(t, cfg, "ok the settings and 1 rule", "ok Redis at…answers", "ok fleet shop", "ok state_dir"); strings.Contains(out, "warn") {
		t.Error(out)
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 || redis.Do("DBSIZE") != ":0\r\n" {
		t.Error("it left something behind")
	}
}

func TestCheckSaysThatRedisWantsACertificate(t *testing.T) {
	t.Parallel()
	certs := redistest.Certificates(t)
	redis := redistest.Start(t, certs.Args()...)
	check(t, load(t, "", "--upstream", "rediss://"+redis.Addr, "--upstream-tls-ca", certs.CA), "FAIL Redis at…certificate")
}

func TestCheckNamesWhatWillNotWork(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--maxmemory-policy", "allkeys-lru")
	const yaml = `
rules:
  - {match: "likes:*", split: 4}
  - {match: "likes:video:*", hold: 1m}
  - {match: "feed:*", read_from: replica}`
	check(t, load(t, yaml, "--upstream", redis.Addr, "--state-dir", rig.ConfigFile(t, "")),
		"FAIL rule 2 (likes:video:*) is shadowed by rule 1", "FAIL rule 1…allkeys-lru", "warn rule 3…no healthy replica", "FAIL state_dir")

	redis.Stop()
	check(t, load(t, "", "--upstream", redis.Addr, "--connect-timeout", "300ms"), "FAIL Redis at…"+redis.Addr)
}

func TestCheckFindsTheReplicaOfASingleServer(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t, "--repl-diskless-sync-delay", "0")
	redistest.Start(t, "--replicaof", "127.0.0.1", fmt.Sprint(primary.Port))
	redistest.Eventually(t, "the replica is online", func() bool { return strings.Contains(primary.Do("INFO", "replication"), "state=online") })
	if out := check(t, load(t, `rules: [{match: "feed:*", read_from: replica}]`, "--upstream", primary.Addr)); strings.Contains(out, "warn") {
		t.Error(out)
	}
}

func TestCheckTriesTheSidecarsOwnCredentials(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Do("ACL", "SETUSER", "narrow", "on", ">hush", "~app:*", "+@all", "-client")
	redis.Do("CONFIG", "SET", "requirepass", "hush")
	const yaml = `rules: [{match: "page:*", lease: 1s}, {match: "*", hold: 1m}]`
	out := check(t, load(t, "", "--upstream", redis.Addr), "warn…wants a password") +
		check(t, load(t, yaml, "--upstream", redis.Addr), "FAIL rule 1…will not work") +
		check(t, load(t, "", "--upstream", "redis://:hushed@"+redis.Addr), "FAIL…WRONGPASS") +
		check(t, load(t, yaml, "--upstream", "redis://narrow:hush@"+redis.Addr, "--fleet", "f"),
			"warn…CLIENT TRACKING", "FAIL rule 1…NOPERM", "FAIL fleet f…NOPERM")
	if strings.Contains(out, "hush") {
		t.Errorf("a password is shown:\n%s", out)
	}
}

func TestCheckWarnsOfAClosedAdminAPIAndOfRightsThatHelp(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--requirepass", "hush")
	redis.Do("ACL", "SETUSER", "narrow", "on", ">hush", "~*", "&*", "+@all", "-touch", "-info")
	upstream := "redis://narrow:hush@" + redis.Addr
	check(t, load(t, "", "--upstream", upstream), "warn…admin API is closed", "warn…refuses TOUCH", "warn…refuses INFO")
	if out := check(t, load(t, "", "--upstream", upstream, "--admin-token", "sesame")); strings.Contains(out, "admin API") {
		t.Errorf("with a token:\n%s", out)
	}
}

func TestCheckAsksEachPrimaryOfACluster(t *testing.T) {
	t.Parallel()
	nodes := redistest.StartCluster(t, 3, 0).Servers
	nodes[2].Do("CONFIG", "SET", "maxmemory-policy", "allkeys-lfu")
	check(t, load(t, `rules: [{match: "stock:*", stock: 4}]`, "--upstream", nodes[0].Addr),
		"cluster of 3 primaries", "ok Redis at "+nodes[1].Addr, "FAIL rule 1…"+nodes[2].Addr)
}

func TestCheckPreparesEachQueryAndRunsNone(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		db.Exec("CREATE TABLE posts (id INTEGER PRIMARY KEY, views INTEGER)")
		db.Exec("INSERT INTO posts VALUES (1, 200)")
		yaml := fmt.Sprintf(`
origins:
  shop: {url: %q}
rules:
  - match: "views:<id>"
    load: {origin: shop, query: %q, args: [id]}
    known: {query: "SELECT id FROM post"}
    persist: {origin: shop, query: %q, args: [value, id]}`, db.URL,
			db.SQL("SELECT views FROM posts WHERE id = ?"), db.SQL("UPDATE posts SET views = ? WHERE id <> ?"))
		check(t, load(t, yaml, "--upstream", redis.Addr), "ok origin shop", "ok…load query", "FAIL rule 1…known query…post", "ok…persist query")
		if views := db.Text("SELECT views FROM posts"); views != "200" {
			t.Errorf("views is now %s", views)
		}
	})
	check(t, load(t, shop, "--upstream", redis.Addr), "FAIL origin shop")
}

func TestCheckSaysWhySeedsCannotBeUsed(t *testing.T) {
	t.Parallel()
	c, dead := redistest.StartCluster(t, 2, 0, "--requirepass", "secret"), redistest.Start(t)
	dead.Stop()
	seeds := dead.Addr + "," + c.Addr
	check(t, load(t, "", "--upstream", "redis://:secret@"+seeds, "--fleet", "f", "--fleet-url", "redis://:secret@"+seeds),
		"is a cluster of 2 primaries", "fleet f can use")
	check(t, load(t, "", "--upstream", seeds), "FAIL…cannot read the cluster…NOAUTH…CLUSTER SLOTS")
	check(t, load(t, "", "--upstream", c.Addr), "wants a password…If it is a cluster")
	check(t, load(t, "", "--upstream", redistest.Start(t).Addr+","+dead.Addr), "FAIL…is not a cluster node")
}

func TestCheckPrintsTheLedgersStatementIfTheUserMayNotRunIt(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		db.Exec("CREATE TABLE posts (id INTEGER PRIMARY KEY, views INTEGER)")
		rule := fmt.Sprintf(`{match: "views:<id>", persist: {origin: shop, query: %q, args: [delta.value, id]}}`, db.SQL("UPDATE posts SET views = views + ? WHERE id = ?"))
		as := func(url string) *config.Config {
			return load(t, fmt.Sprintf("origins: {shop: {url: %q}}\nrules: [%s]", url, rule), "--upstream", redis.Addr)
		}
		if check(t, as(db.URL), "ok…ledger table will be created"); db.Kind == origintest.SQLite {
			return // which has no users
		}
		limited := as(db.LimitedURL())
		_, statement, _ := strings.Cut(check(t, limited, "FAIL rule 1…CREATE TABLE"), "Create it with: ")
		db.Exec(statement)
		check(t, limited, "ok…ledger table can be used")
	})
}

func TestCheckWarnsOfAPersistThatWillSurprise(t *testing.T) {
	t.Parallel()
	db := servers.Database(t, origintest.SQLite)
	db.Exec("CREATE TABLE posts (id INTEGER PRIMARY KEY, views INTEGER)")
	const set, get = `origin: shop, query: "UPDATE posts SET views = ? WHERE id = ?"`, `{origin: shop, query: "SELECT views FROM posts WHERE id = ?", args: [id]}`
	check(t, load(t, fmt.Sprintf(`
origins: {shop: {url: %q}, other: {url: %q}}
rules:
  - {match: "a:<id:int>:*", load: %[3]s, persist: {%[4]s, args: [value, id]}}
  - {match: "b:<id:int>", load: %[3]s, persist: {%[4]s, args: [count, id]}}
  - {match: "c:<id:int>", load: {origin: other, query: "SELECT n FROM elsewhere"}, persist: {%[4]s, args: [value, id]}}`,
		db.URL, servers.Database(t, origintest.SQLite).URL, get, set), "--upstream", redistest.Start(t).Addr),
		"warn rule 1…several keys", "warn rule 2…delta.count", "warn rule 3…edits made there", "FAIL rule 3…load query")
}
