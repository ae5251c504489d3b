package persist

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

// startToReload is start, and also returns a function that replaces the rules.
func (w *world) startToReload(rules string) (s *sidecartest.Sidecar, reload func(rules string)) {
	flags := w.flags(w.yaml(rules))
	s = sidecartest.Start(w.t, w.addr, flags...)
	w.awaitFirstPasses(rules)
	return s, func(rules string) {
		if err := os.WriteFile(flags[1], []byte(w.yaml(rules)), 0o600); err != nil {
			w.t.Fatal(err)
		}
		s.Reload()
	}
}

func TestAStopWritesLateChangesWhileAClientIsStillBlocked(t *testing.T) {
	w := onSQLite(t)
	s := w.start(views(never))
	send(t, s.Dial(), "SET views:1 5")
	s.Dial().Send("BLPOP", "idle", "0")
	s.Dial().SendRaw(redistest.Encode("BLPOP", "late", "0") + redistest.Encode("INCR", "views:1"))
	w.await("both are blocked", func() bool { return strings.Contains(w.direct("INFO clients"), "blocked_clients:2") })

	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		s.Stop()
	}()
	defer func() {
		w.direct("RPUSH idle a")
		<-stopped
	}()
	w.awaitColumn("views", 1, 5)
	w.awaitNoMarks()
	w.direct("RPUSH late a")
	w.awaitColumn("views", 1, 6)
}

func TestAStopRightAfterARuleIsRemovedWritesItsKeys(t *testing.T) {
	w := onSQLite(t)
	s, reload := w.startToReload(views(never))
	send(t, s.Dial(), "SET views:1 5")
	w.await("the key is marked", func() bool { return len(w.stored("due")) > 0 })
	reload(" []")
	s.Stop()
	w.expectColumn("views", 1, 5)
}

func TestARuleThatComesBackRepairsWhatItMissed(t *testing.T) {
	w := onSQLite(t)
	s, reload := w.startToReload(views(soon))
	send(t, s.Dial(), "GET views:1")
	reload(" []")
	w.await("it lets go", func() bool { return len(w.stored("lock")) == 0 })
	send(t, s.Dial(), "INCRBY views:1 5")
	reload(views(never))
	w.awaitColumn("views", 1, 205)
}

func TestMarksThatRedisRefusesAreTriedAtABoundedRateAndKept(t *testing.T) {
	const keys = 5000
	w := onSQLite(t)
	w.direct("ACL SETUSER sidecar on >pw ~* +@all -zadd")
	s := sidecartest.Start(t, "redis://sidecar:pw@"+w.addr, w.flags(w.yaml(copied(never)))...)
	c := s.Dial()
	for pairs := range slices.Chunk(fillers("views:", 0, keys), 250) {
		send(t, c, "MSET"+strings.Join(pairs, ""))
	}
	began, before, failures := time.Now(), w.nodes[0].Calls("zcard"), s.Stats().Persist.Failures
	for round := uint64(1); round <= 4; round++ {
		w.await("they are tried once more", func() bool { return s.Stats().Persist.Failures >= failures+round })
	}
	if tries, took := w.nodes[0].Calls("zcard")-before, time.Since(began); tries > 2+int(took/(100*time.Millisecond)) {
		t.Errorf("%d tries in %v", tries, took)
	}
	w.direct("ACL SETUSER sidecar +zadd")
	w.await("all are marked", func() bool { return s.Stats().Persist.Backlog == keys })
	w.direct("FLUSHALL") // or the stop would look for all their rows
}
