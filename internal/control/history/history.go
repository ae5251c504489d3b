// Package history remembers which keys have been hot, from repeated looks at the
// hot set. It does no I/O and reads no clock. Its owner guards it.
package history

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"heatsink/internal/redis/dbkey"
)

const (
	// Capacity is how many keys are remembered, which is more than can be hot at
	// once. At the limit, those that were hot longest ago are forgotten, except for the worst.
	Capacity = 16384
	// The worst are the keys with the highest peaks, of those that were hot within worstLife.
	worst     = Capacity / 4
	worstLife = 7 * 24 * time.Hour
)

// Rates is a key's traffic a second.
type Rates struct {
	Reads  float64 `json:"reads"`
	Writes float64 `json:"writes"`
	Bytes  float64 `json:"bytes"`
	Kept   float64 `json:"kept,omitempty"` // the share that was kept off Redis
}

// Ops returns the reads and writes together.
func (r Rates) Ops() float64 { return r.Reads + r.Writes }

// Sighting is a key that is hot now.
type Sighting struct {
	Key   dbkey.Key
	Fleet bool // by the fleet's sum only
	Rates Rates
}

// Record is what is remembered of a key. The tags are its form in a state file.
type Record struct {
	Name  []byte    `json:"key"`
	DB    int       `json:"db"`
	Fleet bool      `json:"fleet,omitempty"` // as of the last sighting
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
	Times int       `json:"times"` // that it turned hot
	Peak  Rates     `json:"peak"`  // when it had the most operations

	PeakAt time.Time `json:"peak_at,omitzero"`
}

// Key returns the key that the record is of.
func (r Record) Key() dbkey.Key { return dbkey.Key{DB: r.DB, Name: string(r.Name)} }

// History is the keys that have been hot.
type History struct {
	records map[dbkey.Key]*Record
	hot     map[dbkey.Key]uint64 // the number of the last look that saw each
	looks   uint64
}

// New returns a History that starts with what an earlier process remembered.
func New(earlier []Record) *History {
	h := &History{records: map[dbkey.Key]*Record{}, hot: map[dbkey.Key]uint64{}}
	for _, r := range earlier {
		h.records[r.Key()] = &r
	}
	h.forget()
	return h
}

// Update takes in the whole hot set, and returns how it has changed.
func (h *History) Update(hot []Sighting, now time.Time) (promoted []Sighting, demoted []dbkey.Key) {
	h.looks++
	for _, s := range hot {
		r := h.records[s.Key]
		if r == nil {
			r = &Record{Name: []byte(s.Key.Name), DB: s.Key.DB, First: now}
			h.records[s.Key] = r
		}
		if h.hot[s.Key] == 0 {
			r.Times++
			promoted = append(promoted, s)
		}
		h.hot[s.Key], r.Last, r.Fleet = h.looks, now, s.Fleet
		if s.Rates.Ops() > r.Peak.Ops() {
			r.Peak, r.PeakAt = s.Rates, now
		}
	}
	for key, look := range h.hot {
		if look != h.looks {
			delete(h.hot, key)
			demoted = append(demoted, key)
		}
	}
	h.forget()
	return promoted, demoted
}

// forget makes room for many keys at once, since it has to sort.
func (h *History) forget() {
	if len(h.records) <= Capacity {
		return
	}
	latestFirst := slices.SortedFunc(maps.Values(h.records), func(a, b *Record) int { return b.Last.Compare(a.Last) })
	older, aged := latestFirst[Capacity-Capacity/8-worst:], latestFirst[0].Last.Add(-worstLife)
	claim := func(r *Record) float64 {
		if r.Last.Before(aged) {
			return 0
		}
		return r.Peak.Ops()
	}
	slices.SortStableFunc(older, func(a, b *Record) int { return cmp.Compare(claim(b), claim(a)) })
	for _, r := range older[worst:] {
		delete(h.records, r.Key())
	}
}

// Since returns the keys that were hot at or after t, in any order.
func (h *History) Since(t time.Time) (records []Record) {
	for _, r := range h.records {
		if !r.Last.Before(t) {
			records = append(records, *r)
		}
	}
	return records
}
