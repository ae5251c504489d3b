// Package insight explains the load: which keys, families, commands and clients make it,
// and what is kept off Redis. It knows names and sizes, and never a value.
//
// A Recorder turns a sample of the commands into a Summary for each second. Summaries add
// up, over time and over sidecars, and Trim keeps the worst of one in fixed memory. A History
// holds them by period, and Findings are those of a range of time, as the API reports them.
//
// The exported fields of a Summary, and of the types in it, are a stored format: see Codec.
// The package does no I/O, starts no goroutine and reads no clock. Times are Unix seconds.
package insight

import (
	"cmp"
	"maps"
	"slices"

	"heatsink/internal/redis/dbkey"
	"heatsink/localcache"
)

// nameRoom is how many bytes of a name take as much room as a whole entry with a short one.
const nameRoom = 256

// Summary is the traffic of some time. The zero Summary has none. Its owner guards it.
type Summary struct {
	// Commands is counted, not sampled. Its accesses are client commands, with keys or without.
	Commands Load

	All      Usage // of all keys, listed or not
	Keys     map[dbkey.Key]*Key
	Families map[string]*Family // by pattern
	Big      map[dbkey.Key]*Big
}

// Key is the traffic of one busy key.
type Key struct {
	Usage
	Family     string
	ReplyBytes float64
	MaxReply   int
	Verdict    localcache.Verdict // at its peak
	Hot        bool               // at any of its accesses

	Unmergeable, Dedicated, Lone float64 // accesses, as in Access
}

// Family is the traffic of all the keys that fit a pattern.
type Family struct {
	Usage
	Keys   Distinct
	ByRule bool // the pattern is a rule's, and was not learnt
	Java   bool // the keys are serialized by Java, and the rules see only their bytes
}

// Big is the largest reply or write of a key.
type Big struct {
	Bytes   int
	Command string
	Client  Client
	At      int64
}

// Empty reports whether there was no traffic.
func (s *Summary) Empty() bool { return s.Commands.Total == (Amount{}) && len(s.Families) == 0 }

// HasJavaKeys reports whether any family is Java.
func (s *Summary) HasJavaKeys() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.Families)), func(f *Family) bool { return f.Java })
}

// Add adds other, and keeps nothing that other could change. Call Trim or Bound afterwards.
func (s *Summary) Add(other *Summary) {
	s.Commands.add(other.Commands)
	s.All.add(&other.All)
	for name, k := range other.Keys {
		entry(&s.Keys, name).add(k)
	}
	for pattern, f := range other.Families {
		entry(&s.Families, pattern).add(f)
	}
	for name, b := range other.Big {
		if own := entry(&s.Big, name); b.Bytes >= own.Bytes {
			*own = *b
		}
	}
}

// Prefer takes over the keys of wider that have had at least as many accesses there.
func (s *Summary) Prefer(wider *Summary) {
	for name, k := range wider.Keys {
		if own := entry(&s.Keys, name); k.Total.Accesses >= own.Total.Accesses {
			*own = *k
		}
	}
}

// entry returns a map's value for a key, and makes both if need be.
func entry[K comparable, V any](m *map[K]*V, key K) *V {
	v := (*m)[key]
	if v == nil {
		if *m == nil {
			*m = make(map[K]*V)
		}
		v = new(V)
		(*m)[key] = v
	}
	return v
}

func (k *Key) add(other *Key) {
	if other.Verdict != localcache.NotRead && (k.Verdict == localcache.NotRead || other.Peak.load() >= k.Peak.load()) {
		k.Verdict = other.Verdict
	}
	k.Usage.add(&other.Usage)
	k.Family, k.ReplyBytes, k.MaxReply = other.Family, k.ReplyBytes+other.ReplyBytes, max(k.MaxReply, other.MaxReply)
	k.Hot, k.Unmergeable, k.Dedicated, k.Lone = k.Hot || other.Hot, k.Unmergeable+other.Unmergeable, k.Dedicated+other.Dedicated, k.Lone+other.Lone
}

func (f *Family) add(other *Family) {
	f.Usage.add(&other.Usage)
	f.Keys.add(other.Keys)
	f.ByRule, f.Java = other.ByRule, f.Java || other.Java
}

// Trim keeps about so many keys and families, those with the highest peaks, and the largest
// of the big keys. The smaller size is, the less it keeps of each.
func (s *Summary) Trim(size int) {
	s.Keys = worst(s.Keys, size, nameLen, func(a, b *Key) int { return a.compare(&b.Load) })
	s.Families = worst(s.Families, size, func(p string) int { return len(p) }, func(a, b *Family) int { return a.compare(&b.Load) })
	s.Big = worst(s.Big, size/2, nameLen, compareBig)

	uses, hashes := min(max(size/2, 4), maxUses/2), min(max(4*size, 16), maxHashes)
	s.All.fold(uses)
	for _, k := range s.Keys {
		k.fold(uses)
	}
	for _, f := range s.Families {
		f.fold(uses)
		f.Keys.trim(hashes)
	}
}

// Bound is Trim for a Summary that is still growing. It leaves room for newcomers to prove themselves.
func (s *Summary) Bound(size int) {
	if roomOf(s.Keys, nameLen) > 2*size || len(s.Families) > size+size/2 || roomOf(s.Big, nameLen) > size {
		s.Trim(size)
	}
}

func nameLen(k dbkey.Key) int { return len(k.Name) }

func compareBig(a, b *Big) int { return cmp.Compare(a.Bytes, b.Bytes) }

func roomOf[K comparable, V any](m map[K]*V, length func(K) int) (room int) {
	for key := range m {
		room += 1 + length(key)/nameRoom
	}
	return room
}

// worst returns the greatest entries that fit in room. A map never shrinks, so it makes a new one.
func worst[K comparable, V any](m map[K]*V, room int, length func(K) int, compare func(a, b *V) int) map[K]*V {
	if roomOf(m, length) <= room {
		return m
	}
	kept := make(map[K]*V, room)
	for _, key := range slices.SortedFunc(maps.Keys(m), func(a, b K) int { return compare(m[b], m[a]) }) {
		if room <= 0 {
			break
		}
		kept[key], room = m[key], room-1-length(key)/nameRoom
	}
	return kept
}

// severity is the peak of the load. That of one key counts ten times more, since one core of one server bears it.
func (s *Summary) severity() (load float64) {
	for _, k := range s.Keys {
		load = max(load, 10*k.Peak.load())
	}
	return load + s.All.Peak.load()
}

// AsOfMoment dates all the peaks to one second, so that they add up with those of
// other sidecars that have done the same.
func (s *Summary) AsOfMoment(second int64) {
	s.eachLoad(func(l *Load) { l.Last = Moment{second, l.Peak.Amount} })
}

func (s *Summary) eachLoad(f func(*Load)) {
	f(&s.Commands)
	f(&s.All.Load)
	for _, k := range s.Keys {
		f(&k.Load)
	}
	for _, family := range s.Families {
		f(&family.Load)
	}
}
