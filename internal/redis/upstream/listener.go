package upstream

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/resp"
)

// barrierWait is the longest that a read waits for a barrier. Then it asks Redis itself.
const barrierWait = 100 * time.Millisecond

// Watcher is told what a listener hears.
type Watcher interface {
	Invalidate(key []byte)
	InvalidateAll()
	// HandOvers returns a count that never falls. SetSynced says that every change
	// made before it reached that value has been passed on.
	HandOvers() uint64
	SetSynced(handOvers uint64)
}

// listener hears invalidations, and sends barriers: when the reply to a command has
// come back, so have the invalidations of all that Redis ran before it.
//
// One barrier is in flight while the readers that it is too early for gather in the next.
type listener struct {
	pipe    *Pipe
	watcher Watcher
	touch   *toucher
	slots   *slotWatch // nil if the server moves slots only key by key

	mu         sync.Mutex
	sent, next *barrier
}

// A barrier is a TOUCH of its first reader's key. Unlike PING, that gets MOVED from a
// node that has lost its slots, and tells Redis's eviction of the hit.
type barrier struct {
	request   []byte
	handOvers uint64          // when it was sent
	over      context.Context // when it has come back, or is late
	end       context.CancelFunc
}

func newListener(pipe *Pipe, watcher Watcher, touch *toucher, slots *slotWatch) *listener {
	l := &listener{pipe: pipe, watcher: watcher, touch: touch, slots: slots}
	pipe.onPush = l.hear
	pipe.isPush = func(start []byte) bool { return isPush(start) && !confirmsSubscription(start) }
	return l
}

func (l *listener) hear(piece resp.Piece) {
	if piece.First && l.slots != nil && endsSubscription(piece.Bytes) {
		l.slots.forget()
		l.watcher.InvalidateAll()
	}
	body, ok := bytes.CutPrefix(piece.Bytes, []byte(">2\r\n$10\r\ninvalidate\r\n"))
	if !ok || !piece.First {
		return
	}
	if !piece.Last || body[0] != '*' { // too long to read, or a flush
		l.watcher.InvalidateAll()
		return
	}
	_, keys := redcon.ReadNextRESP(body)
	keys.ForEach(func(key redcon.RESP) bool {
		l.watcher.Invalidate(key.Data)
		return true
	})
}

func (l *listener) join(key []byte, handOvers uint64) (over <-chan struct{}, first bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if b := l.sent; b != nil && (b.handOvers >= handOvers || b.over.Err() != nil) {
		return b.over.Done(), false // behind a late one, nobody waits
	}
	if first = l.next == nil; first {
		l.next = &barrier{request: AppendCommand(nil, "TOUCH", string(key))}
		if l.touch.refused.Load() {
			l.next.request = AppendCommand(nil, "PING")
		}
		l.next.over, l.next.end = context.WithTimeout(context.Background(), barrierWait)
	}
	over = l.next.over.Done()
	if l.sent == nil {
		l.sendNext()
	}
	return over, first
}

func (l *listener) sendNext() {
	if l.sent, l.next = l.next, nil; l.sent == nil {
		return
	}
	l.sent.handOvers = l.watcher.HandOvers()
	if l.pipe.Send(l, l.sent.request, 1) != nil {
		l.sent.end()
	}
}

func (l *listener) Receive(piece resp.Piece) {
	if !piece.First {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	// Any other error says that the node is not serving the key.
	if !resp.IsError(piece.Bytes) || l.touch.noteRefusal(piece.Bytes) {
		l.watcher.SetSynced(l.sent.handOvers)
	}
	l.sent.end()
	l.sendNext()
}

func (l *listener) Flush() {}

func (l *listener) Fail() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range []*barrier{l.sent, l.next} {
		if b != nil {
			b.end()
		}
	}
}
