// Package hotset keeps the hot set's history, and holds keys hot for operators: the pins
// and the prewarmed keys. Any goroutine may call anything.
package hotset

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"heatsink/detector"
	"heatsink/internal/clock"
	"heatsink/internal/control/events"
	"heatsink/internal/control/held"
	"heatsink/internal/control/history"
	"heatsink/internal/control/items"
	"heatsink/internal/redis/dbkey"
)

// lookInterval is how often the hot set is looked at. A key that is hot for
// less than this can go unrecorded.
const lookInterval = 500 * time.Millisecond

// Config is what a Set works with.
type Config struct {
	Detector *detector.Detector
	Hash     func(key []byte) uint64 // as the request path gives it to the Detector
	Events   *events.Log
	// Change makes an operator's change, which comes back through Apply.
	Change func(context.Context, items.Kind, items.Edit) error
}

// Set is the detector's hot set, as operators see and change it.
type Set struct {
	cfg     Config
	size    atomic.Int64
	changes atomic.Uint64

	pins, prewarmed heldKeys // Apply only

	mu      sync.Mutex
	history *history.History
}

// New returns a Set that Run will start.
func New(cfg Config) *Set {
	s := &Set{cfg: cfg, history: history.New(nil)}
	s.pins = heldKeys{hold: s.holdPin, release: s.releasePin}
	hold := func(key dbkey.Key, ttl time.Duration) { s.Push(key, detector.Prewarmed, ttl, clock.Now()) }
	s.prewarmed = heldKeys{hold: hold, release: func(key dbkey.Key) { hold(key, 0) }}
	return s
}

// RestoreHistory puts back what an earlier process remembered. Call it before Run.
func (s *Set) RestoreHistory(records []history.Record) { s.history = history.New(records) }

// Size returns how many keys were hot at the last look.
func (s *Set) Size() int { return int(s.size.Load()) }

// Changes returns how many looks have found the hot set changed.
func (s *Set) Changes() uint64 { return s.changes.Load() }

// Run turns looks at the hot set into events and history until ctx ends, so that the
// request path need not announce anything.
func (s *Set) Run(ctx context.Context) {
	for tick := time.Tick(lookInterval); ; {
		select {
		case <-tick:
			s.look()
		case <-ctx.Done():
			return
		}
	}
}

// look counts only the keys that traffic has made hot. Otherwise a list that was
// prewarmed from the history would keep itself there.
func (s *Set) look() {
	s.mu.Lock()
	defer s.mu.Unlock()
	keys := s.cfg.Detector.HotSet(clock.Now())
	s.size.Store(int64(len(keys)))
	var hot []history.Sighting
	for _, k := range keys {
		if k.Hot || k.Fleet {
			rates := history.Rates{Reads: k.ReadsPerSec, Writes: k.WritesPerSec, Bytes: k.BytesPerSec, Kept: k.Kept}
			hot = append(hot, history.Sighting{Key: dbkey.Key{DB: k.DB, Name: k.Key}, Fleet: !k.Hot, Rates: rates})
		}
	}
	promoted, demoted := s.history.Update(hot, time.Now())
	for i, p := range promoted {
		source := "local"
		if p.Fleet {
			source = "fleet"
		}
		s.cfg.Events.RecordOneOf(i, len(promoted), events.Promoted, p.Key.DB, p.Key.Name, source)
	}
	for i, key := range demoted {
		s.cfg.Events.RecordOneOf(i, len(demoted), events.Demoted, key.DB, key.Name, "")
	}
	if len(promoted)+len(demoted) > 0 {
		s.changes.Add(1)
	}
}

// Since returns the history as of now.
func (s *Set) Since(t time.Time) []history.Record {
	s.look()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.history.Since(t)
}

// WarmKeys returns what a new scope is filled with, busiest first: the keys that
// are hot on someone's word. Those hot by their traffic here fill as they are read.
func (s *Set) WarmKeys(db int) (names []string) {
	keys := slices.DeleteFunc(s.cfg.Detector.HotSet(clock.Now()), func(k detector.KeyStats) bool {
		return k.DB != db || !k.Pinned && k.Pushed == detector.NotPushed
	})
	slices.SortFunc(keys, func(x, y detector.KeyStats) int { return cmp.Compare(y.ReadsPerSec, x.ReadsPerSec) })
	for _, k := range keys {
		if k.WritesPerSec <= k.ReadsPerSec { // or else the next write ends the fill
			names = append(names, k.Key)
		}
	}
	return names
}

// Keys returns the keys that are hot now.
func (s *Set) Keys() []dbkey.Key {
	var keys []dbkey.Key
	for _, k := range s.cfg.Detector.HotSet(clock.Now()) {
		keys = append(keys, dbkey.Key{DB: k.DB, Name: k.Key})
	}
	return keys
}

// ToRestore returns the keys that a restart should make hot again. Pins and prewarmed keys come back as items.
func (s *Set) ToRestore() held.List {
	keys := held.List{}
	for _, k := range s.cfg.Detector.HotSet(clock.Now()) {
		if k.Hot || k.Fleet || k.Pushed == detector.Restored {
			keys[dbkey.Key{DB: k.DB, Name: k.Key}] = time.Time{}
		}
	}
	return keys
}
