package persist

import (
	"slices"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

func TestARowThatTheLoadDoesNotFindIsNotReset(t *testing.T) {
	w := onSQLite(t)
	w.db.Exec("UPDATE posts SET visitors = 1")
	hides := strings.NewReplacer(`WHERE id = ?", args: [id]`, `WHERE id = ? AND visitors = 0", args: [id]`)
	upsert := strings.NewReplacer(`"views:`, `"upsert:`, "UPDATE posts SET views = ? WHERE id = ?",
		"INSERT INTO posts (views, id) VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET views = excluded.views")
	s := w.start(hides.Replace(views(soon) + upsert.Replace(views(soon))))
	s.Dial().RunPipeline("INCR views:1", "INCR upsert:2")
	w.await("both are put off", func() bool { return s.Stats().Persist.Unmatched > 0 && s.Stats().Persist.Retried > 0 })
	w.awaitText("SELECT MIN(views) FROM posts", "200")

	w.db.Exec("UPDATE posts SET visitors = 0")
	s.Dial().RunPipeline("INCR views:1", "INCR upsert:2")
	w.awaitColumn("views", 1, 202)
	w.awaitColumn("views", 2, 202)
}

func TestAHiddenRowKeepsItsOtherColumns(t *testing.T) {
	w := onSQLite(t)
	w.db.Exec("UPDATE posts SET visitors = 1, likes = 77")
	s := w.start(strings.Replace(stats, `WHERE id = ?", args: [id]`, `WHERE id = ? AND visitors = 0", args: [id]`, 1))
	s.Dial().RunPipeline("HSET stats:1 views 5")
	s.AwaitEvent("persist", "no row was found")
	w.db.Exec("UPDATE posts SET visitors = 0")
	s.Dial().RunPipeline("HINCRBY stats:1 views 1")
	w.awaitColumn("views", 1, 6)
	w.expectColumn("likes", 1, 77)
}

func TestAWriteMayHideItsOwnRowFromTheLoad(t *testing.T) {
	w := onSQLite(t)
	s := w.start(strings.Replace(views(soon), `WHERE id = ?", args: [id]`, `WHERE id = ? AND views > 0", args: [id]`, 1))
	s.Dial().RunPipeline("DECRBY views:1 200")
	w.awaitWritten(s)
	w.expectColumn("views", 1, 0)
}

func TestAWriteThatIsRoundedAwayUndoesNoEditAndStillCounts(t *testing.T) {
	w := onSQLite(t)
	s := w.start(strings.Replace(views(soon), "SET views = ?", "SET views = CAST(? AS INTEGER)", 1))
	c := s.Dial()
	c.RunPipeline("GET views:1")
	w.db.Exec("UPDATE posts SET views = 700")
	c.RunPipeline("INCRBYFLOAT views:1 0.5")
	w.awaitServed(s, "700.5")
	w.expectColumn("views", 1, 700)
	c.RunPipeline("INCRBYFLOAT views:1 0.5")
	w.awaitColumn("views", 1, 701)
	for range 2 {
		written := s.Stats().Persist.Written
		c.RunPipeline("INCRBYFLOAT views:1 0.5")
		w.await("it is written", func() bool { return s.Stats().Persist.Written > written })
	}
	w.awaitColumn("views", 1, 702)
}

func TestAFieldThatTheLoadDoesNotGiveKeepsWhatItWasSetTo(t *testing.T) {
	w := onSQLite(t)
	s := w.start(strings.Replace(stats, "SELECT views, likes, visitors", "SELECT views", 1))
	c := s.Dial()
	c.RunPipeline("HSET stats:1 likes 1000")
	w.awaitColumn("likes", 1, 1000)
	c.RunPipeline("HSET stats:1 likes 1005")
	w.awaitColumn("likes", 1, 1005)
	w.awaitNoMarks()
	c.Expect("HGET stats:1 likes", redistest.Bulk("1005"))

	for _, commands := range [][]string{{"HINCRBY stats:1 views -500"}, {"HSET stats:1 likes 1010", "HINCRBY stats:1 likes 1"}} {
		refused := s.Stats().Persist.Retried
		c.RunPipeline(commands...)
		w.await("the row is refused", func() bool { return s.Stats().Persist.Retried > refused })
	}
	c.RunPipeline("HINCRBY stats:1 views 501")
	s.Stop()
	w.expectColumn("views", 1, 201)
	w.expectColumn("likes", 1, 1011)
}

func TestAnEditThatGetsARowRefusedReachesTheKey(t *testing.T) {
	w := onSQLite(t)
	s := w.start(views(soon) + "    stock: 4\n")
	s.Dial().RunPipeline("GET views:1")
	w.db.Exec("UPDATE posts SET views = 0")
	s.Dial().RunPipeline("HEATSINK.TAKE views:1 1")
	w.awaitServed(s, "-1")
	s.Dial().Expect("HEATSINK.TAKE views:1 1", ":0\r\n")
}

func TestADeletionAmongOtherWritesIsNoChange(t *testing.T) {
	w := onSQLite(t)
	s := w.start(newVisitors + added(never) + `  - match: "stats:<id>"
    persist: {origin: shop, query: "UPDATE posts SET likes = likes + ? WHERE id = ?", args: [delta.field.likes, id], every: 1h}
`)
	c := s.Dial()
	c.RunPipeline("HSET stats:1 other 1")
	c.RunPipeline(slices.Repeat([]string{"HINCRBYFLOAT stats:1 likes 1", "HINCRBYFLOAT stats:1 likes 1", "HDEL stats:1 likes"}, 50)...)
	c.RunPipeline("RPUSH visitors:1 a b c d", "BLPOP visitors:1 1")
	c.RunPipeline("DEL visitors:1")
	c.RunPipeline(slices.Repeat([]string{"SADD visitors:2 a", "EVAL return(redis.call('SREM',KEYS[1],'a')) 1 visitors:2"}, 3)...)
	c.RunPipeline("MULTI", "INCR views:1", "SELECT 1", "EXEC")
	w.Ask("DEL views:1")
	s.Stop()
	w.expectColumn("likes", 1, 100)
	w.expectColumn("visitors", 1, 3)
	w.expectColumn("visitors", 2, 0)
	w.expectColumn("views", 1, 201)
	if got := w.Ask("INFO keyspace"); strings.Contains(got, "db1") {
		t.Errorf("something is left in database 1: %q", got)
	}
}

func TestAQueueThatBlockingPopsKeepEmptyAddsNothing(t *testing.T) {
	w := onSQLite(t)
	s := w.start(newVisitors)
	c := s.Dial()
	for range 100 {
		c.RunPipeline("RPUSH visitors:1 job", "BLPOP visitors:1 5")
	}
	c.RunPipeline("RPUSH visitors:1 job")
	s.Stop()
	w.expectColumn("visitors", 1, 1)
}
