package upstream

import (
	"sync/atomic"

	"heatsink/internal/redis/resp"
)

// Touch counts an access to each of the keys, for Redis's LRU or LFU. A key may be
// named many times. It does not wait, and sends nothing to a node that is behind.
func (f *Filler) Touch(keys []string) (sent bool) {
	to := touching{&f.touch, f.TouchesApart()}
	return !f.touch.refused.Load() && f.fill.Ready() &&
		f.fill.Send(to, AppendCommand(nil, append([]string{"TOUCH"}, keys...)...), 1) == nil
}

// TouchesApart reports whether each Touch must be of one key: Redis has refused one of
// several, as an ACL with selectors may.
func (f *Filler) TouchesApart() bool { return f.touch.apart.Load() }

// toucher remembers what Redis has refused, so that it is not asked again.
type toucher struct {
	onRefusal      func(error)
	apart, refused atomic.Bool
}

// noteRefusal is given the reply to a TOUCH of one key, and reports whether it is a refusal.
func (t *toucher) noteRefusal(reply []byte) bool {
	refusal := refusesCommand(reply)
	if refusal {
		t.refused.Store(true)
		t.onRefusal(&RefusedError{Command: "TOUCH", Reply: errorText(reply)})
	}
	return refusal
}

// refusesCommand is false for the errors that tell of the node's state, such as MOVED.
func refusesCommand(reply []byte) bool {
	return resp.HasPrefix(reply, "-NOPERM") || resp.HasPrefix(reply, "-ERR ")
}

type touching struct {
	*toucher
	oneKey bool
}

func (t touching) Receive(piece resp.Piece) {
	if t.oneKey {
		t.noteRefusal(piece.Bytes)
	} else if refusesCommand(piece.Bytes) {
		t.apart.Store(true)
	}
}

func (touching) Flush() {}

func (touching) Fail() {}
