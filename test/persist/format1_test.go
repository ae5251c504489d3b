package persist

import (
	"fmt"
	"testing"
	"time"

	"heatsink/internal/redis/topology"
	"heatsink/internal/testutil/redistest"
)

// oldName is a key that the first release keeps for the rule views:<id>.
func oldName(part int, what string) string {
	const rule = "32797cd8ff9d"
	return "heatsink:persist:v1:" + rule + ":{" + topology.Tag((topology.Slot([]byte(rule))+part*topology.Slots/8)%topology.Slots) + "}:" + what
}

func TestMarksOfFormat1AreWritten(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		later := fmt.Sprint(time.Now().Add(time.Hour).UnixMilli())
		redistest.Dial(w.T, w.Addr).RunPipeline("MSET views:1 230 views:2 190 views:4 0",
			"ZADD "+oldName(3, "due")+" "+later+" 0:views:1 1 0:views:5 1 2:views:3", "HSET "+oldName(6, "taken")+" 0:views:2 1",
			"SELECT 2", "SET views:3 3")
		s := w.start(`
  - match: "views:<id:int>"` + views(soon)[len("\n  - match: \"views:<id>\""):])
		s.Dial().RunPipeline("INCR views:1")
		w.awaitColumn("views", 1, 231)
		w.awaitColumn("views", 2, 190)
		w.awaitColumn("views", 3, 3)
		w.awaitNoMarks()

		w.db.Exec("UPDATE posts SET views = views + 500 WHERE id = 1")
		s.Dial().RunPipeline("INCR views:1")
		s.Stop()
		for id, want := range map[int]int{1: 732, 4: 200, 5: 200} {
			w.expectColumn("views", id, want)
		}
		if left := w.Ask("KEYS heatsink:persist:v1:*"); left != "*0\r\n" {
			w.T.Errorf("left in Redis: %q", left)
		}
	})
}

// The test plays a sidecar of the first release, which copies a key with this one's changes over its row.
func TestWhatAnOlderSidecarHasCopiedIsNotAddedAgain(t *testing.T) {
	w := onSQLite(t)
	w.Ask(fmt.Sprint("ZADD ", oldName(0, "sidecars"), " ", time.Now().Add(time.Hour).UnixMilli(), " old"))
	w.Ask("SET " + oldName(0, "lock") + " term")
	s := w.start(views(never))
	w.await("its lock is taken from it", func() bool { return w.Ask("GET "+oldName(0, "lock")) != redistest.Bulk("term") })
	s.Dial().RunPipeline("INCRBY views:1 5", "GET views:2")

	w.Ask("SET " + oldName(0, "lock") + " stopping:term")
	w.Ask("INCRBY views:2 7")
	w.db.Exec("UPDATE posts SET views = 205 WHERE id = 1")
	w.db.Exec("UPDATE posts SET views = 207 WHERE id = 2")
	w.Ask("DEL " + oldName(0, "lock") + " " + oldName(0, "sidecars"))
	s.Dial().RunPipeline("INCR views:1", "INCR views:2")
	s.Stop()
	w.expectColumn("views", 1, 206)
	w.expectColumn("views", 2, 208)
}
