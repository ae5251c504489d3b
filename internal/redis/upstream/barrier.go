package upstream

import (
	"context"
	"sync"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/redis/resp"
)

// barrierWait is the longest that a read waits for a barrier. Then it asks Redis itself.
const barrierWait = 100 * time.Millisecond

// A barrier is a command on a Tracker: when its reply has come back, so have the
// invalidations of all that Redis ran before it.
//
// It is a TOUCH of its first reader's key. Unlike PING, that gets MOVED from a node that
// has lost its slots, and tells Redis's eviction of the hit.
type barrier struct {
	request   []byte
	sentAt    time.Duration
	handOvers uint64          // by then
	over      context.Context // when it has come back, or is late
	end       context.CancelFunc
}

// barriers has one in flight, while the readers that it is too early for gather in the next.
type barriers struct {
	mu         sync.Mutex
	sent, next *barrier
}

// Barrier has the Watcher synced up to a count of hand-overs and a time, for a read of key. The
// channel is closed when that is done, has failed or is late. first is true for the one
// caller on whose account a command is sent. The Tracker must not be Untracked.
func (t *Tracker) Barrier(key []byte, handOvers uint64, upTo time.Duration) (over <-chan struct{}, first bool) {
	b := &t.barriers
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.sent != nil && (b.sent.handOvers >= handOvers && b.sent.sentAt >= upTo || b.sent.over.Err() != nil) {
		return b.sent.over.Done(), false // behind a late one, nobody waits
	}
	if first = b.next == nil; first {
		b.next = &barrier{request: resp.AppendCommand(nil, "TOUCH", string(key))}
		if t.noTouch.Load() {
			b.next.request = resp.AppendCommand(nil, "PING")
		}
		b.next.over, b.next.end = context.WithTimeout(context.Background(), barrierWait)
	}
	over = b.next.over.Done()
	if b.sent == nil {
		t.sendBarrier()
	}
	return over, first
}

func (t *Tracker) sendBarrier() {
	b := &t.barriers
	if b.sent, b.next = b.next, nil; b.sent == nil {
		return
	}
	b.sent.sentAt, b.sent.handOvers = clock.Now(), t.watcher.HandOvers()
	if t.Send(&fetch{limit: resp.WholeReply, done: t.barrierBack}, 1, b.sent.request) != nil {
		b.sent.end()
	}
}

func (t *Tracker) barrierBack(reply []byte, err error) {
	b := &t.barriers
	b.mu.Lock()
	defer b.mu.Unlock()
	// Any other error says that the node is not serving the key.
	if err == nil && (!resp.IsError(reply) || t.noteTouch(reply)) {
		t.watcher.SetSynced(b.sent.handOvers, b.sent.sentAt)
	}
	b.sent.end()
	t.sendBarrier()
}
