package detector

import (
	"math/rand/v2"
	"testing"
)

// Real hashes seldom collide, so these ids are made to: they share a few homes
// at the end of the index, where probes wrap, and many share their whole word.
func TestIndexFindsCollidingKeysAfterRemovals(t *testing.T) {
	s, random := new(shard), rand.New(rand.NewPCG(1, 1))
	s.init(new([shardEntries]entry))
	const slots = 40
	for i := range uint64(5000) {
		slot := uint16(random.IntN(slots))
		old, id := s.tallies[slot].id(), keyID(i<<32|(indexSize-10+random.Uint64N(30)))
		if old != 0 {
			s.index.remove(old, slot)
		}
		s.index.insert(id, slot)
		s.tallies[slot].assign(id)

		if _, ok := s.find(old); ok && old != 0 {
			t.Fatalf("step %d: found a removed key", i)
		}
		for want := range uint16(slots) {
			if id := s.tallies[want].id(); id != 0 {
				if got, ok := s.find(id); !ok || got != want {
					t.Fatalf("step %d: found slot %d (%v), want %d", i, got, ok, want)
				}
			}
		}
	}
}
