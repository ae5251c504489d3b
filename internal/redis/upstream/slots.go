package upstream

import (
	"bytes"
	"sync"

	"heatsink/internal/redis/resp"
)

// From Redis 8.4 and Valkey 9, a slot can move with all its keys at once. The old node
// then deletes them, and so announces them, only over time, and a barrier on another of
// its slots proves nothing about them. It does end that slot's shard subscriptions at
// once. So a Tracker subscribes to a channel in each slot that it vouches for.

// slotWatch is those subscriptions.
type slotWatch struct {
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
// Tracker must not be Untracked.
func (t *Tracker) HearsOfMove(channelOfSlot func() string) bool {
	w := t.slots
	if w == nil {
		return true
	}
	channel := channelOfSlot()
	w.mu.Lock()
	confirmed, asked := w.subscribed[channel]
	w.subscribed[channel] = confirmed
	w.mu.Unlock()
	if !asked {
		t.Post(func(reply []byte) { t.noteSubscription(channel, reply) }, "SSUBSCRIBE", channel)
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

func (t *Tracker) noteSubscription(channel string, reply []byte) {
	switch {
	case confirmsSubscription(reply):
		t.slots.mu.Lock()
		defer t.slots.mu.Unlock()
		t.slots.subscribed[channel] = true
	case refusesCommand(reply):
		t.watcher.Refused(&RefusedError{Command: "SSUBSCRIBE", Reply: errorText(reply)})
	}
}
