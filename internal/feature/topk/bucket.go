package topk

import (
	"math"
	"slices"
	"sync"
)

// ways is how many names a bucket lists, and how many candidates it has.
const ways = 16

// bucket counts the names that hash to it.
type bucket struct {
	mu         sync.Mutex
	step       int64 // that the weights have decayed to
	listed     places
	groups     [ways]int    // of the listed
	names      [ways]string // of the listed
	candidates places
}

// places holds weights by hash. A place without weight is free.
type places struct {
	hashes  [ways]uint64
	weights [ways]float64
}

func (b *bucket) add(hash uint64, group int, name []byte, weight float64, step int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.decay(step)
	if i := b.listed.index(hash); i >= 0 {
		b.listed.weights[i] += weight
		return
	}
	weight += b.candidates.take(hash)
	if i := b.listed.lightest(); weight > b.listed.weights[i] {
		b.groups[i], b.names[i] = group, string(name)
		hash, b.listed.hashes[i] = b.listed.hashes[i], hash
		weight, b.listed.weights[i] = b.listed.weights[i], weight
	}
	b.candidates.admit(hash, weight)
}

func (b *bucket) forget(hash uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.listed.take(hash)
	b.candidates.take(hash)
}

func (b *bucket) appendListed(items []Item, step int64) []Item {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.decay(step)
	for i, weight := range b.listed.weights {
		if weight > 0 {
			items = append(items, Item{b.groups[i], b.names[i], weight})
		}
	}
	return items
}

func (b *bucket) decay(step int64) {
	if step <= b.step {
		return
	}
	left := math.Exp2(float64(b.step-step) / stepsPerHalfLife)
	for i := range ways {
		b.listed.weights[i] *= left
		b.candidates.weights[i] *= left
	}
	b.step = step
}

func (p *places) index(hash uint64) int { return slices.Index(p.hashes[:], hash) }

func (p *places) lightest() (least int) {
	for i := range ways {
		if p.weights[i] < p.weights[least] {
			least = i
		}
	}
	return least
}

// take removes a hash, and returns the weight that it had.
func (p *places) take(hash uint64) (weight float64) {
	if i := p.index(hash); i >= 0 {
		weight, p.hashes[i], p.weights[i] = p.weights[i], 0, 0
	}
	return weight
}

// admit is the step of Misra-Gries for a hash that has no place: it and all the
// others lose the same weight, until one of them has none.
func (p *places) admit(hash uint64, weight float64) {
	least := p.lightest()
	loss := min(weight, p.weights[least])
	for i := range ways {
		p.weights[i] -= loss
	}
	if weight > loss {
		p.hashes[least], p.weights[least] = hash, weight-loss
	}
}
