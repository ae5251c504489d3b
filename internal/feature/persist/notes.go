package persist

import (
	"sync"
	"sync/atomic"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/dbkey"
)

const (
	// maxNotes bounds the changed keys that wait for their marks. More are left to a repair.
	maxNotes = 1 << 16
	// markBatch is how many are marked in one round trip. So many do not wait for the tick.
	markBatch = 1024
)

// notes are the keys that have changed and are not marked yet. However often a key
// is written, it has one note, and so costs Redis one mark a tick.
type notes struct {
	counts  *counts
	filling chan struct{}
	lost    atomic.Bool // a note found no room

	mu    sync.Mutex
	byKey map[dbkey.Key]note
}

type note struct {
	policy *rules.Policy
	again  func() // makes the note again; kept so that a hot key's writes share it
}

func newNotes(c *counts) *notes {
	return &notes{counts: c, filling: make(chan struct{}, 1), byKey: make(map[dbkey.Key]note)}
}

// add notes a key, whose name it borrows, and returns a function that does so again.
func (n *notes) add(db int, name []byte, policy *rules.Policy) (again func()) {
	n.mu.Lock()
	found, ok := n.byKey[dbkey.Key{DB: db, Name: string(name)}]
	n.mu.Unlock()
	if ok {
		return found.again
	}
	k, made := dbkey.Key{DB: db, Name: string(name)}, note{policy: policy}
	made.again = func() { n.put(k, made) }
	made.again()
	return made.again
}

func (n *notes) put(k dbkey.Key, made note) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if _, ok := n.byKey[k]; ok {
		return
	}
	if len(n.byKey) >= maxNotes {
		n.counts.dropped.Add(1)
		n.lost.Store(true)
		return
	}
	if n.byKey[k] = made; len(n.byKey) == markBatch {
		clock.Wake(n.filling)
	}
}

func (n *notes) take() map[dbkey.Key]note {
	n.mu.Lock()
	defer n.mu.Unlock()
	taken := n.byKey
	n.byKey = make(map[dbkey.Key]note)
	return taken
}
