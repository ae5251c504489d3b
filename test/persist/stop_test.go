package persist

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// stopInBackground begins a stop, and returns a function that waits for its end.
func stopInBackground(t testing.TB, s *rig.Sidecar) (wait func()) {
	var stopping sync.WaitGroup
	stopping.Go(s.Stop)
	t.Cleanup(stopping.Wait)
	return stopping.Wait
}

func (w *world) block(s *rig.Sidecar) *redistest.Conn {
	blocked := s.Dial()
	blocked.Send("BLPOP", "idle", "0")
	rig.AwaitBlocked(w.T, 1, w.Servers...)
	return blocked
}

func TestWriteBackHasTimeLeftAfterClientsThatNeverFinish(t *testing.T) {
	w := onSQLite(t)
	s := w.start(views(never), "--drain-timeout", "6s")
	unlock := w.lockPost(1)
	s.Dial().RunPipeline("SET views:1 5", "SETRANGE large 32000000 x")
	s.Dial().Send("GETRANGE", "large", "0", "-1")
	w.await("a large reply is left unread", func() bool { return w.Servers[0].Calls("getrange") > 0 })
	blocked := w.block(s)

	stopped := stopInBackground(t, s)
	blocked.ExpectClosed()
	unlock()
	stopped()
	w.expectColumn("views", 1, 5)
	if state := w.Ask("HGETALL " + w.stored("state")[0]); strings.Contains(state, "sidecar:") {
		t.Errorf("%q still has the sidecar, so the next will take its stop for a crash", state)
	}
}

func TestAStopTriesAgainWhileTheDatabaseIsOnlySlow(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		w.timeout = "500ms"
		s := w.start(views(never))
		unlock := w.lockPost(1)
		s.Dial().RunPipeline("SET views:1 5")

		stopped := stopInBackground(w.T, s)
		w.await("it tries again", func() bool { return s.Origins().Origins[0].Requests > 3 })
		unlock()
		stopped()
		w.expectColumn("views", 1, 5)
	})
}

func TestAStopThatTheDatabaseOutlastsSavesItsStateAndLeavesItsMarks(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		dir := w.T.TempDir()
		s := w.start(views(never), "--drain-timeout", "2s", "--state-dir", dir)
		unlock := w.lockPost(1)
		s.Dial().RunPipeline("SET views:1 5")
		w.block(s)
		s.Stop()
		if _, err := os.Stat(filepath.Join(dir, "history.json")); err != nil {
			w.T.Error(err)
		}

		unlock()
		w.start(views(never)).Stop()
		w.expectColumn("views", 1, 5)
	})
}
