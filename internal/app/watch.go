package app

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/control/events"
	"heatsink/internal/control/history"
	"heatsink/internal/redis/dbkey"
)

const (
	// lookInterval is how often the hot set is looked at. A key that is hot for
	// less than this can go unrecorded.
	lookInterval = 500 * time.Millisecond
	// maxAlike is how many keys of one change get an event each. The rest share
	// one, or they would push everything else out of the log.
	maxAlike = 64
)

// watcher turns looks at the hot set into events and history, so that the request
// path need not announce anything.
type watcher struct {
	app     *App
	hotKeys atomic.Int64
	changes atomic.Uint64 // looks that found the hot set changed

	mu      sync.Mutex
	history *history.History
}

func (w *watcher) run(ctx context.Context) {
	for tick := time.Tick(lookInterval); ; {
		select {
		case <-tick:
			w.look()
		case <-ctx.Done():
			return
		}
	}
}

// look counts only the keys that traffic has made hot. Otherwise a list that was
// prewarmed from the history would keep itself there.
func (w *watcher) look() {
	w.mu.Lock()
	defer w.mu.Unlock()
	keys := w.app.detector.HotSet(clock.Now())
	w.hotKeys.Store(int64(len(keys)))
	var hot []history.Sighting
	for _, k := range keys {
		if k.Hot || k.Fleet {
			rates := history.Rates{Reads: k.ReadsPerSec, Writes: k.WritesPerSec, Bytes: k.BytesPerSec}
			hot = append(hot, history.Sighting{Key: dbkey.Key{DB: k.DB, Name: k.Key}, Fleet: !k.Hot, Rates: rates})
		}
	}
	promoted, demoted := w.history.Update(hot, time.Now())
	for i, s := range promoted {
		source := "local"
		if s.Fleet {
			source = "fleet"
		}
		w.app.recordOneOf(i, len(promoted), events.Promoted, s.Key, source)
	}
	for i, key := range demoted {
		w.app.recordOneOf(i, len(demoted), events.Demoted, key, "")
	}
	if len(promoted)+len(demoted) > 0 {
		w.changes.Add(1)
	}
}

// since returns the history as of now.
func (w *watcher) since(t time.Time) []history.Record {
	w.look()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.history.Since(t)
}

// recordOneOf records what happened to key number i of n.
func (a *App) recordOneOf(i, n int, kind events.Kind, key dbkey.Key, detail string) {
	if i < maxAlike {
		a.events.Record(kind, key.DB, key.Name, detail)
	} else if i == maxAlike {
		a.events.Note(kind, fmt.Sprintf("%d more keys", n-i))
	}
}
