package persist

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// keepChanging increments 20 posts until the function that it returns is called, which says how often.
func (w *world) keepChanging(rule string) (stop func() int, written func() uint64) {
	w.db.Fill("posts", 10, func(i int) string { return fmt.Sprintf("%d, 200, 0, 0", 10+i) })
	s := w.start(rule)
	var commands strings.Builder
	for id := 1; id <= 20; id++ {
		fmt.Fprintf(&commands, "INCR views:%d\r\n", id)
	}
	var stopped atomic.Bool
	var changing sync.WaitGroup
	c, times := s.Dial(), 0
	changing.Go(func() {
		for pace := time.Tick(10 * time.Millisecond); !stopped.Load(); times++ {
			<-pace
			_ = c.TrySendRaw(commands.String())
			for range 20 {
				if reply, err := c.TryRead(); err != nil || reply[0] != ':' {
					w.T.Errorf("got %q, %v", reply, err)
					return
				}
			}
		}
	})
	stop = func() int {
		stopped.Store(true)
		changing.Wait()
		return times
	}
	w.T.Cleanup(func() { stop() })
	return stop, func() uint64 { return s.Stats().Persist.Written }
}

// awaitWrites is await for many rows, and waits anew after each that is written.
func (w *world) awaitWrites(written func() uint64, what string, done func() bool) {
	w.T.Helper()
	for !done() {
		before := written()
		w.await(what, func() bool { return written() > before || done() })
	}
}

func TestTheApplicationsTransactionsAreNeverAborted(t *testing.T) {
	t.Parallel()
	for name, rule := range map[string]string{"merged": views(soon), "deltas": added(soon)} {
		t.Run(name, func(t *testing.T) {
			onEachServer(t, func(w *world) {
				stop, written := w.keepChanging(rule)
				edits := 0
				// It takes its rows in the other order, and holds the first until the write-back has come by.
				for _, order := range [][2]int{{2, 10}, {9, 1}, {5, 20}, {2, 10}, {9, 1}} {
					tx, err := w.db.DB.BeginTx(w.T.Context(), nil)
					for _, id := range order {
						if err == nil {
							_, err = tx.Exec(fmt.Sprint("UPDATE posts SET views = views + 1000 WHERE id = ", id))
						}
						before := written()
						w.awaitWrites(written, "the others are written", func() bool { return written() > before+20 })
					}
					if err != nil {
						w.T.Fatal(err)
					} else if err := tx.Commit(); err != nil {
						w.T.Fatal(err)
					}
					edits += 2000
				}
				want := fmt.Sprint(20*(200+stop()) + edits)
				w.awaitWrites(written, "the rows have "+want, func() bool { return w.db.Text("SELECT SUM(views) FROM posts") == want })
			})
		})
	}
}

func TestLockedRowsHoldUpNoOthers(t *testing.T) {
	onEachServer(t, func(w *world) {
		stop, written := w.keepChanging(views(soon))
		var unlocks []func()
		for id := 2; id <= 16; id += 2 {
			unlocks = append(unlocks, w.lockPost(id))
		}
		want := 200 + stop()
		w.awaitWrites(written, "the others are written", func() bool {
			return w.db.Text("SELECT COUNT(*) FROM posts WHERE views = ? AND (id % 2 > 0 OR id > 16)", want) == "12"
		})
		waiting := "SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE '%FOR UPDAT_%' AND id <> CONNECTION_ID()"
		if w.db.Kind == origintest.Postgres {
			waiting = "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
		}
		if got := redistest.Number(w.T, w.db.Text(waiting)); got > 1 {
			w.T.Errorf("%d sessions wait for a row", got)
		}
		for _, unlock := range unlocks {
			unlock()
		}
		w.awaitWrites(written, "all are written", func() bool { return w.db.Text("SELECT COUNT(*) FROM posts WHERE views = ?", want) == "20" })
	})
}

func TestWithoutTheRightToCreateTheLedger(t *testing.T) {
	onEachServer(t, func(w *world) {
		w.url = w.db.LimitedURL()
		s := w.start(views(soon) + strings.ReplaceAll(added(soon), "views", "likes"))
		s.Dial().RunPipeline("INCR views:1", "INCRBY likes:1 5", "DEL likes:1")
		w.awaitColumn("views", 1, 201)
		s.AwaitEvent("persist", "writing likes:<id> fails")
		w.expectColumn("likes", 1, 0)

		_, statement, _ := strings.Cut(fmt.Sprint(s.Logs.FilterMessageSnippet("writing likes").All()[0].ContextMap()["error"]), "create it with: ")
		w.db.Exec(statement)
		w.awaitColumn("likes", 1, 5)
	})
}

func TestBehindPgBouncer(t *testing.T) {
	t.Parallel()
	w := newWorld(servers.Database(t, origintest.Postgres), rig.Single(t))
	w.url = w.db.PooledURL()
	for want := 201; want <= 203; want++ { // each meets the session of the one before
		s := w.start(views(soon))
		s.Dial().RunPipeline("DEL views:1", "INCR views:1")
		w.awaitColumn("views", 1, want)
		s.Stop()
	}
}
