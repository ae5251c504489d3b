package upstream

import (
	"bytes"
	"sync"

	"heatsink/internal/redis/resp"
)

// From Redis 8.4 and Valkey 9, a slot can move with all its keys at once. The old node
// then deletes them, and so announces them, only over time, and a barrier on another of
// its slots proves nothing about them. It does end that slot's shard subscriptions at
// once. So a listener subscribes to a channel in each slot that it vouches for.

// slotWatch is those subscriptions.
type slotWatch struct {
	onRefusal func(error)

	mu         sync.Mutex
	subscribed map[string]bool // by channel, so one for each slot at most; false until confirmed
}

// movesSlotsWhole is given a reply to HELLO. Major versions from 8 on are taken to.
func movesSlotsWhole(hello []byte) bool {
	_, rest, _ := bytes.Cut(hello, []byte("\r\nversion\r\n"))
	_, rest, _ = bytes.Cut(rest, []byte("\r\n"))
	digits, _, _ := bytes.Cut(rest, []byte("."))
	major, _ := resp.ParseInt(digits)
	return major >= 8
}

// HearsOfMove reports whether the Watcher will be told in time, from now on, if the slot
// of a shard channel leaves the node. If not, it asks for that, and does not wait. The
// Filler must not be Untracked.
func (f *Filler) HearsOfMove(channelOfSlot func() string) bool {
	w := f.listener.slots
	if w == nil {
		return true
	}
	channel := channelOfSlot()
	w.mu.Lock()
	defer w.mu.Unlock()
	confirmed, asked := w.subscribed[channel]
	if !asked {
		w.subscribed[channel] = false
		_ = f.listener.pipe.Send(&subscribing{w, channel}, AppendCommand(nil, "SSUBSCRIBE", channel), 1) // it stays unconfirmed
	}
	return confirmed
}

// forget has each subscription confirmed anew, since one has ended.
func (w *slotWatch) forget() {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.subscribed)
}

func confirmsSubscription(start []byte) bool {
	return resp.HasPrefix(start, ">3\r\n$10\r\nssubscribe\r\n")
}

func endsSubscription(start []byte) bool {
	return resp.HasPrefix(start, ">3\r\n$12\r\nsunsubscribe\r\n")
}

type subscribing struct {
	*slotWatch
	channel string
}

func (s *subscribing) Receive(piece resp.Piece) {
	switch {
	case confirmsSubscription(piece.Bytes):
		s.mu.Lock()
		defer s.mu.Unlock()
		s.subscribed[s.channel] = true
	case refusesCommand(piece.Bytes):
		s.onRefusal(&RefusedError{Command: "SSUBSCRIBE", Reply: errorText(piece.Bytes)})
	}
}

func (s *subscribing) Flush() {}

func (s *subscribing) Fail() {}
