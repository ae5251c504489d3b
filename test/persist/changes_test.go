package persist

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
)

const addOne = "return(redis.call('INCR',KEYS[1]))"

// paths are the ways to add 1 to a key, written KEY.
var paths = map[string][]string{
	"summed":      {"INCR KEY"},
	"plain":       {"INCRBYFLOAT KEY 1"},
	"transaction": {"MULTI", "INCR KEY", "EXEC"},
	"script":      {"EVAL " + addOne + " 1 KEY"},
	"get and set": {"EVAL return(redis.call('SET',KEYS[1],(redis.call('GET',KEYS[1])or(0))+1)) 1 KEY"},
	"tracking":    {"HELLO 3", "CLIENT TRACKING ON OPTIN", "INCR KEY"},
}

func withKey(commands []string, key string) (filled []string) {
	for _, command := range commands {
		filled = append(filled, strings.Replace(command, " KEY", " "+key, 1))
	}
	return filled
}

func TestWhatWasAcknowledgedIsWrittenThoughItsKeyIsDeletedAtOnce(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		s := w.start(views(never) + strings.ReplaceAll(added(never), "views", "likes"))
		for _, path := range paths {
			for _, key := range []string{"views:1", "likes:1"} {
				s.Dial().RunPipeline(withKey(path, key)...)
				w.Ask("DEL " + key)
			}
		}
		s.Dial().Expect("GET views:1", redistest.Bulk(fmt.Sprint(200+len(paths)))) // the row does not have them yet
		w.expectColumn("views", 1, 200)
		s.Stop()
		w.expectColumn("views", 1, 200+len(paths))
		w.expectColumn("likes", 1, len(paths))
	})
}

// The sidecar has seen the key, which then expires while Redis holds the write back.
func TestAKeyThatExpiresJustBeforeItsWriteDoesNotStartFromZero(t *testing.T) {
	t.Parallel()
	for name, path := range paths {
		t.Run(name, func(t *testing.T) {
			w := onSQLite(t)
			s := w.start(views(never))
			c, control := s.Dial(), redistest.Dial(t, w.Addr)
			c.RunPipeline(withKey(path, "views:1")...)
			control.RunPipeline("MULTI", "PEXPIRE views:1 700", "CLIENT PAUSE 60000 WRITE", "EXEC")
			var raw string
			for _, command := range withKey(path, "views:1") {
				raw += redistest.Encode(strings.Fields(command)...)
			}
			c.SendRaw(raw)
			w.await("the key has expired", func() bool { return control.Do("EXISTS", "views:1") == ":0\r\n" })
			control.RunPipeline("CLIENT UNPAUSE")
			var last string
			for range path {
				last = c.Read()
			}
			if !strings.Contains(last, "202") && last != "+OK\r\n" {
				t.Errorf("the write got %q", last)
			}
			c.Expect("GET views:1", redistest.Bulk("202"))
			s.Stop()
			w.expectColumn("views", 1, 202)
		})
	}
}

func TestAnEditOfTheRowIsKeptAndReachesTheKey(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		s := w.start(views(soon) + stats)
		c := s.Dial()
		c.RunPipeline("INCRBY views:1 5", "HINCRBY stats:2 views 5")
		w.awaitColumn("views", 1, 205)
		w.awaitColumn("views", 2, 205)
		want := 205
		for _, path := range paths {
			w.db.Exec("UPDATE posts SET views = views + 500 WHERE id = 1")
			s.Dial().RunPipeline(withKey(path, "views:1")...)
			want += 501
			w.awaitColumn("views", 1, want)
			w.await("the key follows", func() bool { return redistest.Number(w.T, w.Ask("GET views:1")) == want })
		}

		w.db.Exec("UPDATE posts SET views = 40, likes = 9 WHERE id = 2")
		c.RunPipeline("HINCRBY stats:2 views 1")
		w.awaitColumn("views", 2, 41)
		w.expectColumn("likes", 2, 9)
		w.await("both fields follow", func() bool { return w.Ask("HMGET stats:2 views likes") == redistest.Encode("41", "9") })
	})
}

func TestASetOfWhatTheApplicationHasJustPutInTheRowAddsNothing(t *testing.T) {
	w := onSQLite(t)
	s := w.start(views(never))
	s.Dial().RunPipeline("INCR views:1")
	w.db.Exec("UPDATE posts SET views = 900 WHERE id = 1")
	s.Dial().RunPipeline("SET views:1 900", "INCR views:1")

	s.Dial().RunPipeline("INCR views:2")
	time.Sleep(time.Second) // which ends its batch
	w.db.Exec("UPDATE posts SET views = 900 WHERE id = 2")
	s.Dial().RunPipeline("SET views:2 900", "DEL views:2")
	s.Dial().Expect("GET views:2", redistest.Bulk("900"))
	s.Stop()
	w.expectColumn("views", 1, 901)
	w.expectColumn("views", 2, 900)
}

func TestAKeyThatWasLeftInRedisChangesNoRow(t *testing.T) {
	w := onSQLite(t)
	w.Ask("MSET views:1 0 views:2 0 views:3 0")
	w.Ask("HSET stats:4 other 1")
	s := w.start(views(soon)+stats, "--observe")
	s.Dial().RunPipeline("INCR views:2", "GET views:3", "SET views:3 1", "HSETNX stats:4 views 0", "HINCRBY stats:4 views 1",
		"MULTI", "DEL views:5", "SET views:5 0 NX", "INCR views:5", "EXEC")
	for id := 2; id <= 5; id++ {
		w.awaitColumn("views", id, 201)
	}
	s.Stop()
	w.expectColumn("views", 1, 200)
}

func TestAHashWhoseRowHasANullIsWritten(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		w.db.Exec("UPDATE posts SET likes = NULL")
		c := w.start(stats).Dial()
		c.RunPipeline("HINCRBY stats:1 views 1", "HINCRBY stats:2 likes 1", "HDEL stats:3 views", "HINCRBY stats:3 views 1")
		w.awaitColumn("views", 1, 201)
		w.awaitText("SELECT COALESCE(likes, -1) FROM posts WHERE id = 2", "1")
		w.awaitColumn("views", 3, 201)
		if got := w.db.Text("SELECT COUNT(*) FROM posts WHERE likes IS NULL"); got != "9" {
			w.T.Errorf("%s rows still have a NULL", got)
		}
	})
}

const newVisitors = `
  - match: "visitors:<id>"
    persist: {origin: shop, query: "UPDATE posts SET visitors = visitors + ? WHERE id = ?", args: [delta.count, id], every: 1h}
`

func TestACountFallsWhenMembersAreTakenAndNotWhenItsKeyIsDeleted(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		w.db.Exec("UPDATE posts SET visitors = 50")
		s := w.start(newVisitors + strings.NewReplacer("visitors", "likes", soon, never).Replace(sizes))
		s.Dial().RunPipeline(
			"PFADD visitors:1 a b c", "DEL visitors:1", "PFADD visitors:1 a", "PEXPIRE visitors:1 0", "PFADD visitors:1 a a b",
			"MULTI", "PFADD visitors:2 a b", "DEL visitors:2", "PFADD visitors:2 a", "EXEC",
			"PFADD visitors:3 a b", "EVAL redis.call('DEL',KEYS[1]);return(redis.call('PFADD',KEYS[1],'a')) 1 visitors:3",
			"SADD visitors:4 a b", "SREM visitors:4 a b", "SADD visitors:5 a b", "RENAME visitors:5 old",
			"SADD likes:1 a b", "SADD likes:2 a b", "SREM likes:2 a", "SADD likes:3 a b", "DEL likes:3")
		w.db.Exec("UPDATE posts SET likes = 9")
		s.Dial().RunPipeline("SPOP likes:1 2")
		s.Stop()
		for id, want := range map[int]int{1: 56, 2: 53, 3: 53, 4: 50, 5: 52} {
			w.expectColumn("visitors", id, want)
		}
		for id, want := range map[int]int{1: 0, 2: 1, 3: 2} {
			w.expectColumn("likes", id, want)
		}
	})
}

func TestDeltasOfFieldsAndWithALoad(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		s := w.start(`
  - match: "stats:<id>"
    persist: {origin: shop, query: "UPDATE posts SET views = views + ?, likes = likes + ? WHERE id = ?", args: [delta.field.views, delta.field.likes, id], ` + soon + `}
` + added(soon)[1:] + `    load: {origin: shop, query: "SELECT views FROM posts WHERE id = ?", args: [id]}
`)
		c := s.Dial()
		c.RunPipeline("HINCRBY stats:1 views 30", "HINCRBY stats:1 views -1", "SET views:2 250")
		w.awaitColumn("views", 1, 229)
		w.awaitColumn("views", 2, 250)
		w.db.Exec("UPDATE posts SET views = views + 500")
		c.RunPipeline("HINCRBY stats:1 likes 2", "INCR views:2")
		w.awaitColumn("likes", 1, 2)
		w.expectColumn("views", 1, 729)
		w.awaitColumn("views", 2, 751)
		w.await("the key follows", func() bool { return w.Ask("GET views:2") == redistest.Bulk("751") })
		if rows := w.db.Text("SELECT COUNT(*) FROM heatsink_ledger"); rows != "2" {
			w.T.Errorf("the ledger has %s rows, want one for each rule", rows)
		}
	})
}

func TestLargeNumbersAndFractionsAreExact(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		w.db.Exec("CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance DECIMAL(12, 2))")
		w.db.Exec("INSERT INTO accounts VALUES (1, 10.5)")
		w.db.Exec("UPDATE posts SET views = 9007199254740993, likes = 9007199254740993")
		s := w.start(views(never) + strings.ReplaceAll(added(never), "views", "likes") +
			strings.NewReplacer("views", "balance", "posts", "accounts").Replace(views(never)))
		s.Dial().RunPipeline("INCR views:1", "INCRBY views:1 1000000000000000001", "INCRBY likes:1 1000000000000000002", "INCRBYFLOAT balance:1 0.25")
		w.db.Exec("UPDATE posts SET views = views + 2")
		w.db.Exec("UPDATE accounts SET balance = balance + 100")
		s.Stop()
		w.expectColumn("views", 1, 1009007199254740997)
		w.expectColumn("likes", 1, 1009007199254740995)
		w.awaitText("SELECT balance FROM accounts", "110.75")
	})
}

func TestBytesAreWrittenUnchanged(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		w.db.Exec("CREATE TABLE files (id INTEGER PRIMARY KEY, body " + map[bool]string{true: "BYTEA", false: "BLOB"}[w.db.Kind == origintest.Postgres] + ")")
		w.db.Exec("INSERT INTO files VALUES (1, NULL), (2, NULL)")
		s := w.start(strings.NewReplacer("views", "body", "posts", "files").Replace(views(never)))
		bodies := []string{`a\\b\101`, "\xff\x00\xfe"}
		for i, body := range bodies {
			s.Dial().Do("APPEND", fmt.Sprint("body:", i+1), body)
		}
		s.Stop()
		for i, body := range bodies {
			if got := w.db.Text("SELECT body FROM files WHERE id = ?", i+1); got != body {
				w.T.Errorf("got %q, want %q", got, body)
			}
		}
	})
}

func TestChangesWaitForARowThatIsInsertedLater(t *testing.T) {
	w := onSQLite(t)
	s := w.start(views(soon) + strings.Replace(stats, "UPDATE posts SET views = ?, likes = ? WHERE id = ?",
		"INSERT INTO posts (views, likes, id) VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET views = excluded.views, likes = excluded.likes", 1))
	c := s.Dial()
	c.RunPipeline("INCR views:11", "MULTI", "INCR views:11", "EXEC", "DEL views:11", "HINCRBY stats:12 views 3", "DEL stats:12", "HINCRBY stats:12 views 1")
	s.AwaitEvent("persist", "no row was found")
	c.Expect("GET views:11", "$-1\r\n")
	w.db.Exec("INSERT INTO posts VALUES (11, 40, 0, 0)")
	c.Expect("INCR views:11", ":43\r\n")
	w.awaitColumn("views", 11, 43)
	w.awaitText("SELECT COALESCE(MAX(views), 0) FROM posts WHERE id = 12", "4")
}

func TestALoadOfAnotherColumnThanIsWrittenIsNotTakenForAnEdit(t *testing.T) {
	w := onSQLite(t)
	c := w.start(strings.Replace(views(soon), "SET views", "SET likes", 1)).Dial()
	for want := 201; want <= 203; want++ {
		c.Expect("INCR views:1", fmt.Sprintf(":%d\r\n", want))
		w.awaitColumn("likes", 1, want)
		w.awaitNoMarks()
	}
}

func TestALoadWithAnOriginOfItsOwnStillKeepsEdits(t *testing.T) {
	w := onSQLite(t)
	yaml := strings.Replace(w.yaml(views(never)), "rules:", fmt.Sprintf("  replica: {url: %q}\nrules:", w.url), 1)
	s := w.Start(w.flags(strings.Replace(yaml, "load: {origin: shop", "load: {origin: replica", 1))...)
	s.Dial().RunPipeline("INCR views:1")
	w.db.Exec("UPDATE posts SET views = 700")
	s.Stop()
	w.expectColumn("views", 1, 701)
}

func TestAWritePastACommandsFirstMegabyteIsWritten(t *testing.T) {
	w := onSQLite(t)
	s := w.start(views(never))
	rowless := strings.Join(fillers("views:", 5000, 1100), "") // more than are looked at at a time
	s.Dial().RunPipeline("MSET other "+strings.Repeat("x", 2<<20)+rowless+" views:1 5", "DEL views:1")
	s.Stop()
	w.expectColumn("views", 1, 5)
}
