// Package topk finds the heaviest names of a stream in fixed memory. Weights halve
// with each half-life, so the result is what has been heavy of late.
//
// Names are spread over buckets by hash. A bucket lists its heaviest names, and
// knows the next ones only by hash, as the candidates of a Misra-Gries summary. A
// candidate is listed once it outweighs the lightest listed name. So:
//
//   - A weight is never too high. It is too low by at most a 17th of all that its
//     bucket has been given, and loses nothing while its name is listed.
//   - No number of light names pushes out a heavier one. In Space-Saving, which is
//     the usual choice, a long scan of names that come once empties the list.
//
// All methods may be called from any goroutine. The package starts none, and reads
// no clock: now is the time since a fixed start, and concurrent callers may pass it
// slightly out of order.
package topk

import (
	"cmp"
	"hash/maphash"
	"slices"
	"time"
)

const (
	// MaxSize is the most names that a Counter can be asked to find.
	MaxSize = 100_000
	// MaxNameLen is the length of the longest name that is counted.
	MaxNameLen = 512

	// room is how many places there are for each name asked for, since some buckets
	// get more than their share of the heaviest.
	room = 2
	// minBuckets keeps the callers of a small Counter from sharing one lock.
	minBuckets = 16
	// Weights fall in steps, so that most calls do no arithmetic for it.
	stepsPerHalfLife = 16
)

// Item is a name and its weight.
type Item struct {
	Group  int // equal names in different groups are counted apart
	Name   string
	Weight float64
}

// Counter sums weights by name. It takes 115 bytes for each name asked for, and
// holds about twice that many names.
type Counter struct {
	seed    maphash.Seed
	step    time.Duration
	buckets []bucket
}

// New returns a Counter for the size heaviest names, or MaxSize if that is less.
func New(size int, halfLife time.Duration) *Counter {
	places := room * min(size, MaxSize)
	return &Counter{
		seed:    maphash.MakeSeed(),
		step:    max(halfLife/stepsPerHalfLife, 1),
		buckets: make([]bucket, max((places+ways-1)/ways, minBuckets)),
	}
}

// Add adds a finite weight to a name, which is borrowed. It ignores a name over
// MaxNameLen and a weight that is not positive, and allocates only to list a name.
func (c *Counter) Add(group int, name []byte, weight float64, now time.Duration) {
	if len(name) <= MaxNameLen && weight > 0 {
		b, hash := c.find(group, name)
		b.add(hash, group, name, weight, int64(now/c.step))
	}
}

// Forget sets a name's weight to zero, which frees its place.
func (c *Counter) Forget(group int, name []byte) {
	b, hash := c.find(group, name)
	b.forget(hash)
}

// find gives the hash that stands for a name. With 64 bits and a secret seed, two
// names in one bucket will not share it.
func (c *Counter) find(group int, name []byte) (*bucket, uint64) {
	const odd = 0x9e3779b97f4a7c15 // spreads small groups over all the bits
	hash := maphash.Bytes(c.seed, name) + uint64(group)*odd
	return &c.buckets[(hash>>32)*uint64(len(c.buckets))>>32], hash
}

// Top returns all the listed names, heaviest first. Those past the size that New
// was given are less sure to be the next heaviest.
func (c *Counter) Top(now time.Duration) []Item {
	var items []Item
	for i := range c.buckets {
		items = c.buckets[i].appendListed(items, int64(now/c.step))
	}
	slices.SortFunc(items, func(a, b Item) int { return cmp.Compare(b.Weight, a.Weight) })
	return items
}
