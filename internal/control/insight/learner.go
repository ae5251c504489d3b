package insight

import (
	"bytes"
	"maps"
	"math/bits"
)

const (
	// maxPlaces bounds what a learner knows. At the limit it forgets the places that have shown nothing.
	maxPlaces = 2048

	// A place holds ids once it has had about so many different words. If the key has
	// an id further on, a word is more likely to name a kind of key, and it takes more.
	manyWords         = 64
	manyWordsBeforeID = 400
)

// A learner finds the ids that do not look like any, such as the name in user:alice:cart. It
// counts the different words that it has seen at each place in a shape.
type learner struct{ places map[uint64]*place }

type place struct {
	words    [16]uint64 // a bit for each, by its hash
	holdsIDs bool
}

// generalize appends shape, with * for each segment that has been found to be an id.
// If learn is set, the shape counts towards that.
func (l *learner) generalize(dst, shape []byte, learn bool) []byte {
	separators := ":/|"
	if !bytes.ContainsAny(shape, separators) {
		separators = "_.-"
	}
	for start := len(dst); len(shape) > 0; {
		n := bytes.IndexAny(shape, separators)
		if n < 0 {
			n = len(shape)
		}
		if l.isID(dst[start:], shape[:n], shape[n:], learn) {
			dst = append(dst, '*')
		} else {
			dst = append(dst, shape[:n]...)
		}
		next := min(n+1, len(shape))
		dst, shape = append(dst, shape[n:next]...), shape[next:]
	}
	return dst
}

func (l *learner) isID(before, word, after []byte, learn bool) bool {
	hasID := bytes.IndexByte(word, '*') >= 0 || bytes.IndexByte(after, '*') >= 0
	id, many := hashOf(before), manyWords
	switch {
	case len(word) == 0 || string(word) == "*", len(before) == 0 && hasID:
		return false
	case len(before) == 0: // all keys share the first place, so it is told apart by what follows
		id = ^hashOf(after)
	case hasID:
		id, many = id+1, manyWordsBeforeID
	}
	if !learn {
		return l.places[id] != nil && l.places[id].holdsIDs
	}
	if len(l.places) >= maxPlaces {
		if maps.DeleteFunc(l.places, func(_ uint64, p *place) bool { return !p.holdsIDs }); len(l.places) > maxPlaces/2 {
			clear(l.places)
		}
	}
	return entry(&l.places, id).see(word, many)
}

func (p *place) see(word []byte, many int) (holdsIDs bool) {
	if !p.holdsIDs {
		hash, seen := hashOf(word), 0
		p.words[hash/64%uint64(len(p.words))] |= 1 << (hash % 64)
		for _, w := range p.words {
			seen += bits.OnesCount64(w)
		}
		p.holdsIDs = seen >= many
	}
	return p.holdsIDs
}
