package detector

import (
	"iter"
	"time"
)

// linger is how long a key that is not hot stays listed after its last access:
// time enough for someone to go and look.
const linger = 10 * time.Second

// KeyStats describes one key. The rates cover the last two seconds or so.
type KeyStats struct {
	Key    string
	DB     int
	Hot    bool // by its own traffic, whether pinned or not
	Pinned bool
	Pushed Cause
	Fleet  bool // the fleet has pushed it, whatever else has

	ReadsPerSec  float64
	WritesPerSec float64
	BytesPerSec  float64 // requests and replies
	HitRatio     float64 // local hits among the latest reads, however long ago

	// Shares of the latest accesses, however long ago.
	Cached float64 // answered from the cache
	Kept   float64 // that Redis was spared in any way, less what was Sent
}

// Stats describes the detector.
// The tags declare the metrics, as admin.Stats describes.
type Stats struct {
	// A key is hot by its own traffic, or because it was pushed.
	HotKeys    int `gauge:"hot_keys" help:"Keys that are hot."`
	PinnedKeys int `gauge:"pinned_keys" help:"Keys that are pinned."`

	Promotions uint64 `counter:"promotions" help:"Times that a key turned hot."`
	// A key overflows if it reaches its threshold or is pushed and finds no room,
	// or loses its place while hot.
	DetectorOverflows uint64 `counter:"detector_overflows" help:"Times that the detector had no room for a key."`
}

// Snapshot returns every hot, pinned or pushed key and the busiest others,
// unordered. It leaves out a key that was seen just once and moved few bytes.
func (d *Detector) Snapshot(now time.Duration) []KeyStats { return d.list(now, true) }

// HotSet is Snapshot without the others.
func (d *Detector) HotSet(now time.Duration) []KeyStats { return d.list(now, false) }

func (d *Detector) list(now time.Duration, others bool) []KeyStats {
	d.pinMu.Lock()
	defer d.pinMu.Unlock()
	var keys []KeyStats
	for e := range d.entries() {
		if !others && !e.hotAnyhow(now) {
			continue
		}
		v, over := e.meter.total(now)
		busy := e.accesses > 1 && now-e.meter.latest < linger || v.bytes >= bulkyBytes
		if !busy && !e.hotAnyhow(now) {
			continue
		}
		cause := NotPushed
		if e.pushed(now) {
			cause, _ = d.pushes.of(e.tally.id(), now)
		}
		keys = append(keys, KeyStats{
			Key:          string(e.name),
			DB:           int(e.db),
			Hot:          e.hot(now),
			Pinned:       e.pinned(now),
			Pushed:       cause,
			Fleet:        cause != NotPushed && d.pushes.until[Fleet][e.tally.id()] > now,
			ReadsPerSec:  float64(perSecond(v.reads, over)),
			WritesPerSec: float64(perSecond(v.writes, over)),
			BytesPerSec:  float64(perSecond(v.bytes, over)),
			HitRatio:     e.meter.hitRatio(),
			Cached:       ratio(e.meter.hits, e.meter.reads+e.meter.writes),
			Kept:         ratio(e.meter.kept, e.meter.reads+e.meter.writes),
		})
	}
	return keys
}

// Stats returns the size of the hot set and the running totals. It visits
// every entry, so it is for reports and not for the request path.
func (d *Detector) Stats(now time.Duration) Stats {
	var stats Stats
	for e := range d.entries() {
		if e.hot(now) || e.pushed(now) {
			stats.HotKeys++
		}
		if e.pinned(now) {
			stats.PinnedKeys++
		}
	}
	for _, s := range d.shards {
		s.mu.Lock()
		stats.Promotions += s.promotions
		stats.DetectorOverflows += s.overflows
		s.mu.Unlock()
	}
	return stats
}

// entries yields each entry in use, settled, while holding its shard's mutex.
func (d *Detector) entries() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, s := range d.shards {
			if !s.each(yield) {
				return
			}
		}
	}
}

func (s *shard) each(yield func(*entry) bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range s.entries {
		if e := &s.entries[i]; e.tally.id() != 0 {
			if s.settle(e); !yield(e) {
				return false
			}
		}
	}
	return true
}
