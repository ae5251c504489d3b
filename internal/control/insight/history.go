package insight

import (
	"sync"
)

const (
	// The sizes that a period is trimmed to: in the last minute, after it, and at least.
	recentSize = 256
	closedSize = 128
	leastSize  = 4

	// historyBytes bounds the stored form of all the periods together.
	historyBytes = 3 << 20
)

// Tier is a length of period, and how long such periods are kept.
type Tier struct{ Step, Keep int64 }

// Recent is the tier of the last minute, which is not stored.
func Recent() Tier { return Tier{5, 60} }

// Tiers are the stored ones, finest first.
func Tiers() [2]Tier { return [2]Tier{{60, 24 * 3600}, {3600, 7 * 24 * 3600}} }

// size is what a period is trimmed to. The last minute has more keys, so that any in a list of hot ones can be looked up.
func (t Tier) size() int {
	if t == Recent() {
		return recentSize
	}
	return closedSize
}

// TierFor returns the finest stored tier that reaches back to a time.
func TierFor(since, now int64) Tier {
	if minutes := Tiers()[0]; since >= now-minutes.Keep-minutes.Step {
		return minutes
	}
	return Tiers()[1]
}

// PeriodAt returns the period that a second lies in.
func (t Tier) PeriodAt(second int64) Period { return Period{second - second%t.Step, t} }

// Period is one step of a Tier.
type Period struct {
	Start int64
	Tier
}

// End is the first second after it.
func (p Period) End() int64 { return p.Start + p.Step }

// Expires is when it is no longer kept.
func (p Period) Expires() int64 { return p.End() + p.Keep }

// History holds the traffic of the last minute by five seconds, of the last day by the minute, and of the last
// week by the hour. At historyBytes it keeps less of the calmest periods. Any goroutine may call anything.
type History struct {
	room int // historyBytes

	mu       sync.Mutex
	codec    Codec               // emptied at unlock
	open     map[Period]*Summary // the latest of each tier
	closed   map[Period]*closed
	bytes    int             // of those
	changed  map[Period]bool // since the last Save; nil if it is not saved
	restored int64           // the last second that Recent knows nothing of
}

// closed is a period in its stored form.
type closed struct {
	stored   []byte // never changes
	size     int    // that it was trimmed to
	severity float64
}

// claim is a period's claim to the room that it has. One that cannot be trimmed has more than any that can.
func (c *closed) claim() float64 {
	const beyondAnyLoad = 1e15
	if c.size <= leastSize {
		return beyondAnyLoad + c.severity
	}
	return c.severity / float64(c.size)
}

// NewHistory returns an empty History. If it is to be saved, Save must be called now and then.
func NewHistory(saved bool) *History {
	h := &History{room: historyBytes, open: map[Period]*Summary{}, closed: map[Period]*closed{}}
	if saved {
		h.changed = map[Period]bool{}
	}
	return h
}

// Add adds traffic of a second. Call it at least once a minute, traffic or not, so that old periods go.
func (h *History) Add(second int64, s *Summary) {
	h.mu.Lock()
	defer h.unlock()
	for p, past := range h.open {
		if p != p.PeriodAt(second) {
			h.close(p, past, p.size())
		}
	}
	for p := range h.closed {
		if p.Expires() <= second {
			h.remove(p)
		}
	}
	h.makeRoom()
	if s.Empty() {
		return
	}
	for _, t := range [...]Tier{Recent(), Tiers()[0], Tiers()[1]} {
		p := t.PeriodAt(second)
		if h.open[p] == nil {
			h.open[p] = h.remove(p) // after a restart, or if the clock was set back
		}
		h.open[p].Add(s)
		h.open[p].Bound(t.size())
		h.touch(p)
	}
}

func (h *History) unlock() {
	h.codec = Codec{}
	h.mu.Unlock()
}

func (h *History) touch(p Period) {
	if h.changed != nil && p.Tier != Recent() {
		h.changed[p] = true
	}
}

func (h *History) close(p Period, s *Summary, size int) {
	s.Trim(size)
	delete(h.open, p)
	c := &closed{h.codec.Encode(s), size, s.severity()}
	if h.hold(p, c); p.Tier == Recent() { // it is soon gone anyway
		c.severity *= 100
	}
	h.touch(p)
}

func (h *History) hold(p Period, c *closed) { h.closed[p], h.bytes = c, h.bytes+len(c.stored) }

// remove returns a closed period, or an empty Summary.
func (h *History) remove(p Period) *Summary {
	c := h.closed[p]
	if c == nil {
		return new(Summary)
	}
	delete(h.closed, p)
	h.bytes -= len(c.stored)
	h.touch(p)
	s, _ := h.codec.Decode(c.stored) // it was encoded here, or Restore has read it
	return s
}

// makeRoom leaves each period detail in proportion to its severity. Only when none can
// be trimmed further does the calmest go.
func (h *History) makeRoom() {
	for h.bytes > h.room {
		var p Period
		var least float64
		for other, c := range h.closed {
			if claim := c.claim(); p == (Period{}) || claim < least || claim == least && other.Start < p.Start {
				p, least = other, claim
			}
		}
		size := h.closed[p].size
		if s := h.remove(p); size > leastSize {
			h.close(p, s, max(size/2, leastSize))
		}
	}
}

// Read adds to f the periods that meet its range, from the finest tier that has them.
func (h *History) Read(f *Findings, now int64) {
	h.mu.Lock()
	tier := TierFor(f.Since, now)
	if f.Since >= now-Recent().Keep-1 && f.Since > h.restored {
		tier = Recent()
	}
	for p, s := range h.open {
		if p.Tier == tier {
			f.Add(p, s)
		}
	}
	var stored []Stored
	for p, c := range h.closed {
		if p.Tier == tier && f.Meets(p) {
			stored = append(stored, Stored{p, c.stored})
		}
	}
	h.mu.Unlock()

	var codec Codec
	for _, past := range stored {
		s, _ := codec.Decode(past.Bytes) // as in remove
		f.Add(past.Period, s)
	}
}

// Stored is a period in its stored form. Bytes is nil for one that is no longer kept.
type Stored struct {
	Period
	Bytes []byte // never changes
}

// Restore puts back a period that an earlier process has stored, unless this one has traffic for it.
func (h *History) Restore(past Stored) error {
	h.mu.Lock()
	defer h.mu.Unlock() // more follow, and then Add
	s, err := h.codec.Decode(past.Bytes)
	if err == nil && h.open[past.Period] == nil && h.closed[past.Period] == nil {
		h.hold(past.Period, &closed{past.Bytes, max(len(s.Keys), len(s.Families), 2*leastSize), s.severity()})
		h.restored = max(h.restored, s.Commands.Last.At, s.All.Last.At)
		h.makeRoom()
	}
	return err
}

// Save gives save each period that has changed since it last succeeded.
func (h *History) Save(save func(Stored) error) (err error) {
	h.mu.Lock()
	var changes []Stored
	for p := range h.changed {
		change := Stored{Period: p}
		if s := h.open[p]; s != nil {
			change.Bytes = h.codec.Encode(s)
		} else if c := h.closed[p]; c != nil {
			change.Bytes = c.stored
		}
		changes = append(changes, change)
	}
	clear(h.changed)
	h.unlock()

	for _, change := range changes {
		if err == nil {
			err = save(change)
		}
		if err != nil && change.Bytes != nil { // a file that stays is removed after the next start
			h.mu.Lock()
			h.touch(change.Period)
			h.mu.Unlock()
		}
	}
	return err
}
