package persist

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// startToReload is start, and also returns a function that replaces the rules.
func (w *world) startToReload(rules string) (s *rig.Sidecar, reload func(rules string)) {
	flags := w.flags(w.yaml(rules))
	s = w.Start(flags...)
	w.awaitFirstPasses(rules)
	return s, func(rules string) {
		if err := os.WriteFile(flags[1], []byte(w.yaml(rules)), 0o600); err != nil {
			w.T.Fatal(err)
		}
		s.Reload()
	}
}

func TestAStopWritesLateChangesWhileAClientIsStillBlocked(t *testing.T) {
	w := onSQLite(t)
	s := w.start(views(never))
	s.Dial().RunPipeline("SET views:1 5")
	s.Dial().Send("BLPOP", "idle", "0")
	s.Dial().SendRaw(redistest.Encode("BLPOP", "late", "0") + redistest.Encode("INCR", "views:1"))
	rig.AwaitBlocked(w.T, 2, w.Servers...)

	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		s.Stop()
	}()
	defer func() {
		w.Ask("RPUSH idle a")
		<-stopped
	}()
	w.awaitColumn("views", 1, 5)
	w.awaitNoMarks()
	w.Ask("RPUSH late a")
	w.awaitColumn("views", 1, 6)
}

func TestAStopRightAfterARuleIsRemovedWritesItsKeys(t *testing.T) {
	w := onSQLite(t)
	s, reload := w.startToReload(views(never))
	s.Dial().RunPipeline("SET views:1 5")
	w.await("the key is marked", func() bool { return len(w.stored("due")) > 0 })
	reload(" []")
	s.Stop()
	w.expectColumn("views", 1, 5)
}

func TestARuleThatComesBackRepairsWhatItMissed(t *testing.T) {
	w := onSQLite(t)
	s, reload := w.startToReload(views(soon))
	s.Dial().RunPipeline("GET views:1")
	reload(" []")
	w.await("it lets go", func() bool { return len(w.stored("lock")) == 0 })
	s.Dial().RunPipeline("INCRBY views:1 5")
	reload(views(never))
	w.awaitColumn("views", 1, 205)
}

func TestMarksThatRedisRefusesAreTriedAtABoundedRateAndKept(t *testing.T) {
	const keys = 5000
	w := onSQLite(t)
	w.Ask("ACL SETUSER sidecar on >pw ~* +@all -zadd")
	s := rig.Start(t, "redis://sidecar:pw@"+w.Addr, w.flags(w.yaml(copied(never)))...)
	c := s.Dial()
	for pairs := range slices.Chunk(fillers("views:", 0, keys), 250) {
		c.RunPipeline("MSET" + strings.Join(pairs, ""))
	}
	began, before, failures := time.Now(), w.Servers[0].Calls("zcard"), s.Stats().Persist.Failures
	for round := uint64(1); round <= 4; round++ {
		w.await("they are tried once more", func() bool { return s.Stats().Persist.Failures >= failures+round })
	}
	if tries, took := w.Servers[0].Calls("zcard")-before, time.Since(began); tries > 2+int(took/(100*time.Millisecond)) {
		t.Errorf("%d tries in %v", tries, took)
	}
	w.Ask("ACL SETUSER sidecar +zadd")
	w.await("all are marked", func() bool { return s.Stats().Persist.Backlog == keys })
	w.Ask("FLUSHALL") // or the stop would look for all their rows
}
