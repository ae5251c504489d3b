package topology

import (
	"bytes"
	"slices"
	"strconv"
	"sync"

	"heatsink/internal/redis/upstream"
)

// Slots is the number of hash slots in a cluster.
const Slots = 16384

// Map says which nodes serve each slot. Nobody may change it.
type Map struct {
	Cluster bool

	// Shards has one entry for each primary that serves slots, by address.
	// Without Cluster it has exactly one; a cluster not yet set up has none.
	Shards []*Shard

	places *[Slots]uint16 // 1 + the index in Shards, or 0 if unserved
}

// Shard is a primary and its healthy replicas.
type Shard struct {
	Primary  *upstream.Node
	Replicas []*upstream.Node
}

// Shard returns the shard that serves a slot, or nil if none does. Without
// Cluster the slot is ignored.
func (m *Map) Shard(slot int) *Shard {
	if !m.Cluster {
		return m.Shards[0]
	}
	if uint(slot) >= Slots || m.places[slot] == 0 {
		return nil
	}
	return m.Shards[m.places[slot]-1]
}

// TagOn returns a hash tag of a slot that node is the primary of, if there is one.
func (m *Map) TagOn(node *upstream.Node) (tag string, ok bool) {
	for _, slot := range m.FirstSlots() {
		if m.Shard(slot).Primary == node {
			return Tag(slot), true
		}
	}
	return "", false
}

// FirstSlots returns the lowest slot of each primary, in ascending order.
func (m *Map) FirstSlots() (slots []int) {
	seen := make(map[*Shard]bool)
	for slot := 0; slot < Slots && len(slots) < len(m.Shards); slot++ {
		if shard := m.Shard(slot); shard != nil && !seen[shard] {
			seen[shard], slots = true, append(slots, slot)
		}
	}
	return slots
}

func (m *Map) equal(other *Map) bool {
	return *m.places == *other.places && slices.EqualFunc(m.Shards, other.Shards, func(a, b *Shard) bool {
		return a.Primary == b.Primary && slices.Equal(a.Replicas, b.Replicas)
	})
}

// Slot returns the hash slot of a key, which it borrows.
func Slot(key []byte) int {
	if open := bytes.IndexByte(key, '{'); open >= 0 {
		if length := bytes.IndexByte(key[open+1:], '}'); length > 0 {
			key = key[open+1:][:length]
		}
	}
	var crc uint16
	for _, b := range key {
		crc = crc<<8 ^ crcTable[byte(crc>>8)^b]
	}
	return int(crc % Slots)
}

// Tag returns a hash tag, without its braces, of a slot. Stored key names are made
// from it, so it must never change: it is the least number that hashes there.
func Tag(slot int) string { return strconv.Itoa(int(tags()[slot] - 1)) }

var tags = sync.OnceValue(func() *[Slots]int32 {
	var table [Slots]int32 // one more than the tag
	var digits []byte
	for n, missing := 0, Slots; missing > 0; n++ {
		digits = strconv.AppendInt(digits[:0], int64(n), 10)
		if slot := Slot(digits); table[slot] == 0 {
			table[slot] = int32(n + 1)
			missing--
		}
	}
	return &table
})

// crcTable holds the CRC-16/XMODEM of each byte.
var crcTable = func() (table [256]uint16) {
	const polynomial = 0x1021
	for b := range table {
		crc := uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*polynomial
		}
		table[b] = crc
	}
	return table
}()
