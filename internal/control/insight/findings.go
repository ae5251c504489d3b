package insight

import (
	"cmp"
	"slices"

	"heatsink/internal/redis/dbkey"
)

// findingsSize is what Findings are trimmed to while they grow.
const findingsSize = 512

// Findings are the traffic of a range of time, in whole periods. Set the first fields, and Add the periods in any order.
type Findings struct {
	Since, Until int64
	// Live asks for mean rates, as of Until. Otherwise a rate is that of the busiest second.
	Live bool
	// Focus is a key that is kept however light it is, and that the timeline is of. It may be nil.
	Focus *dbkey.Key
	// NoKeys leaves Keys empty, which saves most of the memory.
	NoKeys bool

	Summary
	focused Key
	points  []point // one for each period with traffic
}

type point struct {
	Period
	Load
	busiest *dbkey.Key // may be nil
	its     Load
}

// Meets reports whether a period lies within the range, at least in part.
func (f *Findings) Meets(p Period) bool { return p.End() > f.Since && p.Start <= f.Until }

// Add adds a period if it Meets the range. It keeps nothing that s could change.
func (f *Findings) Add(p Period, s *Summary) {
	if !f.Meets(p) || s.Empty() {
		return
	}
	added := *s
	if f.NoKeys {
		added.Keys = nil
	}
	f.Summary.Add(&added)
	f.Bound(findingsSize)
	if f.Focus != nil {
		if k := s.Keys[*f.Focus]; k != nil {
			f.focused.add(k)
			f.points = append(f.points, point{Period: p, Load: k.Load})
		}
		return
	}
	at := point{Period: p, Load: s.Commands}
	for key, k := range s.Keys {
		if k.Peak.Accesses > at.its.Peak.Accesses {
			at.busiest, at.its = &key, k.Load
		}
	}
	f.points = append(f.points, at)
}

// Focused returns the traffic of the Focus.
func (f *Findings) Focused() *Key { return &f.focused }

// Rate returns a Load's traffic a second. A mean above the peak comes only from a second that is not over.
func (f *Findings) Rate(l *Load) Amount {
	if mean := l.Total.per(float64(max(f.Until-l.First, 1))); f.Live && mean.Accesses <= l.Peak.Accesses {
		return mean
	}
	return l.Peak.Amount
}

// Busiest returns the keys, those with the most accesses first.
func (s *Summary) Busiest() []dbkey.Key {
	var keys []dbkey.Key
	for key := range s.Keys {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, func(a, b dbkey.Key) int {
		return cmp.Or(cmp.Compare(s.Keys[b].Total.Accesses, s.Keys[a].Total.Accesses), compareKeys(a, b))
	})
	return keys
}

func compareKeys(a, b dbkey.Key) int {
	return cmp.Or(cmp.Compare(a.DB, b.DB), cmp.Compare(a.Name, b.Name))
}
