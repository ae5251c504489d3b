package persist

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/control/admin"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const (
	fields = `
  - match: "stats:<id>"
    persist: {origin: shop, query: "UPDATE posts SET views = ?, likes = ? WHERE id = ?", args: [field.views, field.likes, id], overwrite: true, ` + soon + "}\n"
	sizes = `
  - match: "visitors:<id>"
    persist: {origin: shop, query: "UPDATE posts SET visitors = ? WHERE id = ?", args: [count, id], overwrite: true, ` + soon + "}\n"
)

func TestValuesFieldsAndSizesAreWrittenOnSchedule(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		c := w.start(views(soon) + fields + sizes).Dial()
		c.RunPipeline("SET views:1 40", "INCRBY views:1 2", "HSET stats:2 views 7 likes 3 other x", "HINCRBY stats:2 likes 1",
			"PFADD visitors:1 a", "SADD visitors:2 a b", "ZADD visitors:3 1 a 2 b 3 c", "RPUSH visitors:4 a a a a",
			"HSET visitors:5 a 1 b 1 c 1 d 1 e 1")
		w.awaitColumn("views", 1, 42)
		w.awaitColumn("likes", 2, 4)
		w.expectColumn("views", 2, 7)
		for id := 1; id <= 5; id++ {
			w.awaitColumn("visitors", id, id)
		}

		c.RunPipeline("DECRBY views:1 12", "LPOP visitors:4")
		w.awaitColumn("views", 1, 30)
		w.awaitColumn("visitors", 4, 3)
		w.awaitNoMarks()
	})
}

func TestACleanStopWritesEverything(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		const posts = 300 // more than a transaction takes
		w.db.Fill("posts", posts, func(i int) string { return fmt.Sprintf("%d, 0, 0, 0", 100+i) })
		holder, s := w.start(views(never)), w.start(views(never))
		var commands []string
		for i := 1; i <= posts; i++ {
			commands = append(commands, fmt.Sprintf("SET views:%d %d", 100+i, i))
		}
		s.Dial().RunPipeline(commands...)
		w.await("the holder sees the backlog", func() bool { return holder.Stats().Persist.Backlog == posts })
		w.expectColumn("views", 101, 0)

		s.Dial().RunPipeline("SET views:1 5")
		s.Stop()
		if warnings := s.Logs.FilterMessageSnippet("persist:").All(); len(warnings) > 0 {
			w.T.Errorf("the log has %v", warnings)
		}
		w.expectColumn("views", 1, 5)
		if got := w.db.Text("SELECT COUNT(*) FROM posts WHERE id > 100 AND views = id - 100"); got != fmt.Sprint(posts) {
			w.T.Errorf("%s of %d rows were written", got, posts)
		}
		if got := s.Stats().Persist; got.Written != posts+1 {
			w.T.Errorf("got %+v, want every row once", got)
		}
		holder.Stop()
		if left := w.stored("*"); len(left) != 1 || !strings.HasSuffix(left[0], ":state") {
			w.T.Errorf("left in Redis: %q", left)
		}
	})
}

func TestWhatTheQueryCannotTakeIsCountedAndLeavesTheRow(t *testing.T) {
	w := onSQLite(t)
	s := w.start(copied(soon) + fields + sizes)
	s.Dial().RunPipeline("DEL views:1", "HSET stats:3 views 9", "RPUSH views:4 a", "SET visitors:5 text",
		"SET views:6 "+strings.Repeat("1", 70_000), "SET views:404 1")
	w.await("each is passed over", func() bool {
		got := s.Stats().Persist
		return got.Missing >= 1 && got.Unfit >= 4 && got.Unmatched >= 1
	})
	w.awaitNoMarks()
	s.AwaitEvent("persist", "not written: ")
	if got := w.db.Text("SELECT COUNT(*) FROM posts WHERE views = 200 AND likes = 0 AND visitors = 0"); got != "10" || s.Stats().Persist.Written > 0 {
		t.Errorf("%s of 10 rows are as they were; %+v", got, s.Stats().Persist)
	}
	s.Dial().RunPipeline("HSET stats:3 likes 1")
	w.awaitColumn("views", 3, 9)
}

func TestWritesInTransactionsAndScriptsCount(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		s := w.start(views(soon))
		c := s.Dial()
		w.Ask("SET views:4 4")
		c.RunPipeline("GET views:4", "MULTI", "INCR views:4", "DISCARD", "WATCH views:4", "MULTI", "INCRBY views:1 11")
		s.Dial().RunPipeline("SET views:2 1")
		w.awaitColumn("views", 2, 1) // a mark made while it was queued would have gone by now
		c.RunPipeline("EXEC", "EVAL return(redis.call('INCRBY',KEYS[1],33)) 1 views:3")
		w.awaitColumn("views", 1, 211)
		w.awaitColumn("views", 3, 233)
		w.expectColumn("views", 4, 200)
	})
}

func TestABlockedWriteCountsWhenItRuns(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		s := w.start(sizes)
		c := s.Dial()
		c.Send("BLMOVE", "queue", "visitors:1", "LEFT", "LEFT", "0")
		w.await("its first mark has gone", func() bool { return s.Stats().Persist.Missing > 0 })
		w.Ask("RPUSH queue a")
		w.awaitColumn("visitors", 1, 1)
	})
}

func TestSplitKeysAndStockAreWrittenWhole(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		// No timer folds for half a second, and a stop folds only its own sidecar's keys.
		rules := views(never) + `    split: 4
    max_age: 1m
  - match: "stock:<id>"
    stock: 4
    max_age: 1m
    persist: {origin: shop, query: "UPDATE posts SET likes = ? WHERE id = ?", args: [value, id], every: 1h}
    load: {origin: shop, query: "SELECT likes FROM posts WHERE id = ?", args: [id]}
`
		const units = 1_000_000
		s, writer := w.start(rules), w.start(rules)
		c, sent := s.Dial(), 0
		both := func() {
			c.RunPipeline(slices.Repeat([]string{"INCR views:1", "HEATSINK.TAKE stock:1 1"}, 20)...)
			sent += 20
		}
		c.RunPipeline(fmt.Sprint("SET stock:1 ", units))
		w.await("both are spread and marked", func() bool {
			both()
			return s.Stats().Counters.Increments > 0 && s.Stats().Counters.Keys == 2 && len(w.stored("due")) == 2
		})
		both()
		writer.Stop()
		w.expectColumn("views", 1, 200+sent)
		w.expectColumn("likes", 1, units-sent)
	})
}

func TestARuleHasTheDatabaseOfItsUpstreamOrItsOwn(t *testing.T) {
	w := onSQLite(t)
	s := rig.Start(t, "redis://"+w.Addr+"/3", w.flags(w.yaml(views(soon)+stats+"    db: 4\n"))...)
	c := s.Dial()
	c.RunPipeline("SELECT 3", "INCR views:1", "HINCRBY stats:2 likes 1", "MULTI", "SELECT 4", "HINCRBY stats:2 likes 5", "EXEC", "HINCRBY stats:2 likes 2")
	w.awaitColumn("views", 1, 201)
	w.awaitColumn("likes", 2, 7)
}

func TestAWriteBehindASelectThatFailsIsWritten(t *testing.T) {
	w := onSQLite(t)
	c := w.start(views(soon)).Dial()
	if got := c.RunPipeline("MULTI", "SELECT 99", "SET views:7 5", "EXEC"); got != "*2\r\n-ERR DB index is out of range\r\n+OK\r\n" {
		t.Errorf("got %q", got)
	}
	w.awaitColumn("views", 7, 5)
	c.RunPipeline("INCR views:7")
	w.awaitColumn("views", 7, 6)
}

func TestItGoesOnInObserveMode(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		s := w.start(views(soon), "--observe")
		c := s.Dial()
		for id, mode := range []admin.Mode{admin.ModeObserve, admin.ModeActive, admin.ModeObserve} {
			s.SwitchTo(mode)
			key := fmt.Sprint("views:", id+1)
			c.RunPipeline(fmt.Sprint("SET ", key, " ", redistest.Number(w.T, c.RunPipeline("GET "+key))+1), "INCR "+key)
			w.awaitColumn("views", id+1, 202)
		}
	})
}

func TestAReloadAddsChangesAndRemovesARule(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		flags := w.flags(w.yaml(" []"))
		s := w.Start(flags...)
		reload := func(rules string) {
			if err := os.WriteFile(flags[1], []byte(w.yaml(rules)), 0o600); err != nil {
				w.T.Fatal(err)
			}
			s.Reload()
		}
		c := s.Dial()
		c.RunPipeline("SET views:1 5")
		reload(copied(never))
		w.awaitColumn("views", 1, 5)
		w.awaitNoMarks()

		c.RunPipeline("SET views:2 6")
		reload(strings.Replace(copied(soon), "SET views", "SET likes", 1))
		c.RunPipeline("SET views:3 7")
		w.awaitColumn("likes", 3, 7)
		c.RunPipeline("SET views:4 8")
		reload(" []")
		w.awaitColumn("likes", 2, 6)
		w.awaitColumn("likes", 4, 8)
		w.await("it lets go", func() bool { return len(w.stored("lock")) == 0 })
	})
}
