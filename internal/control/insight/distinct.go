package insight

import (
	"math"
	"slices"

	"github.com/cespare/xxhash/v2"
)

const (
	// maxHashes gives a count that is off by about 9%.
	maxHashes = 128

	// A sample of the commands misses most of a million keys that are each read once. So a
	// key whose hash is below noticedBelow is counted whether its command is sampled or not.
	noticedOneIn = 128
	noticedBelow = 1 << 32 / noticedOneIn
)

// Distinct counts names by keeping their lowest hashes: the more names, the lower those are.
type Distinct struct {
	Hashes []uint32 // in order
	Limit  uint32   // the lowest hash that was dropped, or 0
}

// hashOf is the same in every process, so that counts add up.
func hashOf(name []byte) uint64 { return xxhash.Sum64(name) }

func (d *Distinct) insert(hash uint32) {
	if d.Limit != 0 && hash >= d.Limit {
		return
	}
	if i, found := slices.BinarySearch(d.Hashes, hash); !found {
		d.Hashes = slices.Insert(d.Hashes, i, hash)
		d.trim(maxHashes)
	}
}

func (d *Distinct) add(other Distinct) {
	if other.Limit != 0 && (d.Limit == 0 || other.Limit < d.Limit) {
		below, _ := slices.BinarySearch(d.Hashes, other.Limit)
		d.Hashes, d.Limit = d.Hashes[:below], other.Limit
	}
	for _, hash := range other.Hashes {
		d.insert(hash)
	}
}

func (d *Distinct) trim(keep int) {
	if len(d.Hashes) > keep {
		d.Hashes, d.Limit = d.Hashes[:keep], d.Hashes[keep]
	}
}

// Count estimates the number of names. The noticed ones decide if there are more of
// them than chance could explain, since then the sample has missed many.
func (d Distinct) Count() float64 {
	seen := float64(len(d.Hashes))
	if d.Limit != 0 {
		seen *= 1 << 32 / float64(d.Limit)
	}
	below, _ := slices.BinarySearch(d.Hashes, noticedBelow)
	if n := float64(below); (n-2*math.Sqrt(n))*noticedOneIn > seen {
		return n * noticedOneIn
	}
	return seen
}
