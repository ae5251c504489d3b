package detector

import (
	"sync/atomic"
	"time"
)

// traffic is an amount of use of one key.
type traffic struct {
	reads, writes uint64
	hits          uint64 // reads answered from the cache
	spared        uint64 // other accesses that Redis was not sent
	bytes         uint64
}

func (t traffic) accesses() uint64 { return t.reads + t.writes }

// A tally is the part of an entry that is used without the shard's mutex. It
// gathers replies, and the accesses of a key already known to be hot, until a
// holder of the mutex takes them. Only add and isOpen may be called without it.
type tally struct {
	owner     atomic.Uint64 // a keyID, or zero
	openUntil atomic.Int64  // before this time an access needs no decision
	word      atomic.Uint64
}

// The fields of tally.word, from the lowest bit. The top bit of each count is
// a guard: a sum that sets one does not fit.
const (
	countBits = 9
	bytesBits = 22

	writesShift     = countBits
	hitsShift       = 2 * countBits
	sparedShift     = 3 * countBits
	bytesShift      = 4 * countBits
	generationShift = bytesShift + bytesBits

	countGuard = 1 << (countBits - 1)
	bytesGuard = 1 << (bytesBits - 1)
	guards     = countGuard | countGuard<<writesShift | countGuard<<hitsShift | countGuard<<sparedShift | bytesGuard<<bytesShift
	countsMask = 1<<generationShift - 1
)

func (c *tally) id() keyID { return keyID(c.owner.Load()) }

func (c *tally) isOpen(now time.Duration) bool { return int64(now) < c.openUntil.Load() }

// add counts one access or reply. It fails if the tally is full or no longer
// belongs to id.
func (c *tally) add(id keyID, t traffic) bool {
	delta := t.reads | t.writes<<writesShift | t.hits<<hitsShift | t.spared<<sparedShift | t.bytes<<bytesShift
	for t.bytes < bytesGuard {
		old := c.word.Load()
		if (old+delta)&guards != 0 || c.id() != id {
			break
		}
		if c.word.CompareAndSwap(old, old+delta) {
			return true
		}
	}
	return false
}

// take empties the tally and returns what it held.
func (c *tally) take() traffic {
	if c.word.Load()&countsMask == 0 {
		return traffic{}
	}
	w := c.word.And(^uint64(countsMask))
	return traffic{
		reads:  w % countGuard,
		writes: w >> writesShift % countGuard,
		hits:   w >> hitsShift % countGuard,
		spared: w >> sparedShift % countGuard,
		bytes:  w >> bytesShift % bytesGuard,
	}
}

// assign gives the tally, closed and empty, to another key. The generation
// keeps the old key's traffic from being counted for the new one:
//
//  1. add loads the word and sees that key A is the owner.
//  2. assign makes B the owner, then starts a new generation.
//  3. add's swap fails, even if the counts were zero both times.
//  4. add loads the word again, sees B, and gives up.
func (c *tally) assign(id keyID) {
	c.openUntil.Store(0)
	c.owner.Store(uint64(id))
	c.word.Store(c.word.Load()&^countsMask + 1<<generationShift)
}
