package detector

import (
	"sync"
	"time"
)

const (
	// shardEntries leaves room for chance: 8,192 keys come to 256 a shard, give
	// or take 16.
	shardEntries = 320

	// shortName is the longest name that a slot holds without allocating.
	shortName = 64

	// While keys compete for entries, one entry is ranked afresh for each
	// rerankEvery that passes, but at most rerankBurst in one access.
	rerankEvery = 2 * time.Millisecond
	rerankBurst = 2
)

// A shard counts the keys whose ids begin with the same bits.
type shard struct {
	// Atomic. This is all that most accesses to a hot key touch, so the tallies
	// lie together, apart from their entries, where they stay in the CPU's cache.
	index   index
	tallies [shardEntries]tally

	mu         sync.Mutex
	entries    *[shardEntries]entry
	sieve      *sieve
	latestCold time.Duration // stands in for the time of a reply
	rerankedTo time.Duration
	rerankNext int // a position in ranking
	promotions uint64
	overflows  uint64
	ranking    ranking
	bulky      bulky
}

func (s *shard) init(entries *[shardEntries]entry) {
	s.entries, s.sieve = entries, new(sieve)
	names := new([shardEntries][shortName]byte)
	for i := range s.entries {
		s.entries[i] = entry{tally: &s.tallies[i], name: names[i][:0]}
		s.ranking[i].slot = uint16(i)
	}
}

// observe counts the access a, whose traffic is t.
func (s *shard) observe(id keyID, a *Access, t traffic, p Policy, now time.Duration) Ref {
	slot, ok := s.find(id)
	if !ok {
		return s.sift(id, a, t, p, now)
	}
	e := &s.entries[slot]
	s.settle(e)
	now = max(now, e.meter.latest)
	if p != e.policy {
		e.setPolicy(p, now)
	}
	s.record(e, t, now)
	e.openTally(now)
	return Ref{id: id, slot: slot, tracked: true, hot: e.hotAnyhow(now)}
}

// sift counts an access to a key that has no entry, and gives it one if it has
// become worth it.
func (s *shard) sift(id keyID, a *Access, t traffic, p Policy, now time.Duration) Ref {
	s.latestCold = now
	c := s.sieve.cellFor(id, now)
	if !c.belongsTo(id) || now-c.since() >= p.Window {
		*c = newCell(id, now, 0, 0)
	}
	since, count, noted := c.since(), c.count()+1, s.bulky.bytes(id, now)

	w := loadOf(float32(count), noted+t.bytes, now-since)
	if count >= p.threshold() {
		w = hotWorth(w)
	} else {
		w = coldWorth(w, count, p)
	}
	if !s.vacancy(w, now) {
		c.add(t)
		if count == p.threshold() {
			s.overflows++
		}
		return Ref{id: id}
	}

	earlier := traffic{reads: c.count() - c.writes(), writes: c.writes()}
	*c = cell{}
	s.bulky.forget(id)
	t.bytes += noted
	slot := s.evict(id, w, now)
	e := &s.entries[slot]
	e.assign(id, a.Key, a.DB, p, since)
	s.record(e, earlier, since)
	now = max(now, since)
	s.record(e, t, now)
	return Ref{id: id, slot: slot, tracked: true, hot: e.hot(now)}
}

// vacancy reports whether a key of worth w may have the slot that ranks last.
//
// The ranking lags. A key that has gained is found out here, before it would
// lose its entry. A key that has faded is found by rerank.
func (s *shard) vacancy(w worth, now time.Duration) bool {
	if s.ranking[0].worth > 0 && now > s.rerankedTo {
		s.rerank(now)
	}
	for w.displaces(s.ranking[0].worth) {
		current := s.worth(s.ranking[0].slot, now)
		if current <= s.ranking[0].worth {
			return true
		}
		s.ranking.update(0, current)
	}
	return false
}

// rerank does a little of a walk over the ranking, which after a quiet spell
// catches up by at most one round.
func (s *shard) rerank(now time.Duration) {
	s.rerankedTo = max(s.rerankedTo, now-shardEntries*rerankEvery)
	for n := 0; n < rerankBurst && s.rerankedTo < now; n++ {
		i := s.rerankNext
		s.ranking.update(i, s.worth(s.ranking[i].slot, now))
		s.rerankNext = (i + 1) % shardEntries
		s.rerankedTo += rerankEvery
	}
}

func (s *shard) worth(slot uint16, now time.Duration) worth {
	e := &s.entries[slot]
	s.settle(e)
	return e.worth(now)
}

// evict hands the slot that vacancy found to the key id, of worth w. The caller
// assigns the entry. The key that had it goes back to the sieve with its count.
func (s *shard) evict(id keyID, w worth, now time.Duration) (slot uint16) {
	slot = s.ranking[0].slot
	e := &s.entries[slot]
	if old := e.tally.id(); old != 0 {
		s.index.remove(old, slot)
		if e.hotAnyhow(now) {
			s.overflows++
		}
		if e.window.expire(now); e.window.count() > 0 {
			*s.sieve.cellFor(old, now) = e.summary(now)
		}
	}
	s.index.insert(id, slot)
	s.ranking.update(0, w)
	return slot
}

// replied counts a reply that no tally would take.
func (s *shard) replied(id keyID, t traffic) {
	if slot, ok := s.find(id); ok {
		e := &s.entries[slot]
		s.settle(e)
		s.record(e, t, e.meter.latest)
	} else if t.bytes >= bulkyBytes {
		s.bulky.add(id, t.bytes, s.latestCold)
	}
}

// settle brings an entry up to date with its tally. Whoever takes the mutex
// does this before reading the entry.
func (s *shard) settle(e *entry) {
	if t := e.tally.take(); t != (traffic{}) {
		s.record(e, t, e.meter.latest)
	}
}

func (s *shard) record(e *entry, t traffic, at time.Duration) {
	if e.record(t, at) {
		s.promotions++
	}
}
