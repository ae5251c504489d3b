package persist

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func onTwoNodes(t *testing.T) *world {
	t.Parallel()
	return twoNodes(t)
}

func twoNodes(t *testing.T) *world {
	cluster := rig.Cluster(t, 2, 0)
	w := newWorld(servers.Database(t, origintest.SQLite), cluster)
	return w
}

// otherNode returns one that does not have a key's slot.
func (w *world) otherNode(key string) *redistest.Server {
	if w.Cluster.Owner(key) == w.Servers[0] {
		return w.Servers[1]
	}
	return w.Servers[0]
}

func TestOnACluster(t *testing.T) {
	onACluster(t, func(w *world) {
		w.db.Fill("posts", 60, func(i int) string { return fmt.Sprintf("%d, 0, 0, 0", 10+i) })
		s := w.start(views(soon))
		written := func() uint64 { return s.Stats().Persist.Written }
		awaitAll := func(value int) {
			w.T.Helper()
			w.awaitWrites(written, "every row has its value", func() bool { return w.db.Text("SELECT COUNT(*) FROM posts WHERE views = ?", value) == "70" })
		}
		c, pairs := s.Dial(), "MSET other x"
		for id := 1; id <= 70; id++ {
			pairs += fmt.Sprintf(" views:%d 1", id)
		}
		c.RunPipeline(pairs, "DEL views:1 views:2 views:3")
		awaitAll(1)

		// The first gives a primary another first slot, and so another shard.
		for _, name := range []string{w.stored("lock")[0], "views:1"} {
			w.Cluster.MoveSlot(w.Cluster.Slot(name), w.otherNode(name))
		}
		for id := 1; id <= 70; id++ {
			key := fmt.Sprint("views:", id)
			c.RunPipeline("INCR "+key, "MULTI", "INCR "+key, "EXEC", "EVAL "+addOne+" 1 "+key)
		}
		awaitAll(4)
	})
}

func TestAPrimaryThatHangsHoldsUpOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	cluster := rig.Cluster(t, 3, 0)
	w := newWorld(servers.Database(t, origintest.SQLite), cluster)
	s := w.start(views("every: 500ms, repair: 1h"))
	c := s.Dial()
	for _, hung := range w.Servers { // in turn, since any may have a key that the others need
		before, stuck := map[int]int{}, 0
		for id := 1; id <= 10; id++ {
			if before[id] = redistest.Number(t, c.RunPipeline(fmt.Sprint("GET views:", id))); cluster.Owner(fmt.Sprint("views:", id)) == hung {
				stuck = id
			}
		}
		c.RunPipeline(fmt.Sprint("INCR views:", stuck))
		hung.Freeze()
		for id := 1; id <= 10; id++ {
			if key := fmt.Sprint("views:", id); cluster.Owner(key) != hung {
				c.RunPipeline("INCR " + key)
			}
		}
		for id := 1; id <= 10; id++ {
			if cluster.Owner(fmt.Sprint("views:", id)) != hung {
				w.awaitColumn("views", id, before[id]+1)
			}
		}
		w.await("overdue rises", func() bool {
			return s.Stats().Persist.OverdueSeconds > 0 || w.column("views", stuck) != fmt.Sprint(before[stuck])
		})
		hung.Thaw()
		w.awaitColumn("views", stuck, before[stuck]+1)
		w.await("overdue falls", func() bool { return s.Stats().Persist.OverdueSeconds == 0 })
	}
}

func TestADeletionOverSeveralNodesRunsAndChangesNoRow(t *testing.T) {
	w := onTwoNodes(t)
	s := w.start(added(never))
	c, keys := s.Dial(), ""
	for id := 1; id <= 10; id++ {
		c.RunPipeline(fmt.Sprint("INCR views:", id))
		keys += fmt.Sprint(" views:", id)
	}
	c.Expect("DEL"+keys, ":10\r\n")
	s.Stop()
	w.awaitText("SELECT COUNT(*) FROM posts WHERE views = 201", "10")
}

func TestAWriteWhoseKeyHasMovedWithoutItsRecordDoesNotRun(t *testing.T) {
	w := onTwoNodes(t)
	s := w.start(added(never))
	c, slot, from, to := s.Dial(), w.Cluster.Slot("views:1"), w.Cluster.Owner("views:1"), w.otherNode("views:1")
	c.RunPipeline("INCRBYFLOAT views:1 100")
	w.Cluster.BeginMove(slot, to)
	w.Cluster.MoveKeys(slot, "views:1")
	if got := c.Do("INCRBYFLOAT", "views:1", "1"); !strings.HasPrefix(got, "-TRYAGAIN ") {
		t.Errorf("got %q", got)
	}
	w.Cluster.MoveKeys(slot, regexp.MustCompile(`heatsink:change[^\r]*`).FindString(from.Do("KEYS", "heatsink:change*")))
	c.Expect("INCRBYFLOAT views:1 1", redistest.Bulk("101"))
	s.Stop()
	w.expectColumn("views", 1, 301)
}

// endAShard has ten keys marked, and then moves the slot with the second node's marks. The sidecar
// can neither hand those on, until mend is called, nor find the keys by a repair pass.
func (w *world) endAShard() (s *rig.Sidecar, due string, mend func()) {
	s = w.start(added(never))
	for id := 1; id <= 10; id++ {
		s.Dial().RunPipeline(fmt.Sprint("INCR views:", id))
	}
	w.await("all are marked", func() bool { return s.Stats().Persist.Backlog == 10 })
	permit := func(rights ...string) {
		for _, node := range w.Servers {
			node.Do(append([]string{"ACL", "SETUSER", "default"}, rights...)...)
		}
	}
	due = w.stored("due")[1]
	permit("-zrangebyscore", "-scan")
	w.Cluster.MoveSlot(w.Cluster.Slot(due), w.Servers[0])
	w.await("the sidecar has a new shard", func() bool { return strings.Contains(w.Servers[1].Do("KEYS", "*:state"), ":state") })
	return s, due, func() { permit("+zrangebyscore") }
}

func TestTheMarksOfASlotThatIsNoLongerFirstAreHandedOnAfterAFailure(t *testing.T) {
	w := onTwoNodes(t)
	_, due, mend := w.endAShard()
	time.Sleep(2 * time.Second) // in which it first tries
	mend()
	w.await("the old marks are gone", func() bool { return w.Ask("EXISTS "+due) == ":0\r\n" })
}

func TestAStopWritesTheMarksThatAreStillToBeHandedOn(t *testing.T) {
	w := onTwoNodes(t)
	s, _, mend := w.endAShard()
	mend()
	s.Stop()
	w.awaitText("SELECT COUNT(*) FROM posts WHERE views = 201", "10")
}
