package upstream

import (
	"bytes"
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
)

// Why a key is not armed.
var (
	ErrTTLRefused   = errors.New("PTTL was answered with an error")
	ErrKeyForbidden = errors.New("the user may not read the key")
)

// Watcher is told what a Tracker hears, on the goroutine that reads.
type Watcher interface {
	Invalidate(key []byte)
	InvalidateAll()
	// HandOvers returns a count that never falls. SetSynced says that every change
	// made before a time, by which it had that value, has been passed on.
	HandOvers() uint64
	SetSynced(handOvers uint64, at time.Duration)
	// Refused is told when Redis refuses a command that the Tracker can do without.
	Refused(*RefusedError)
}

// Tracker is the connection that hears when a scope's cached keys change.
//
// It speaks RESP3 and has CLIENT TRACKING on, so it needs neither REDIRECT nor a channel. It
// reads no value: Redis tracks a key for PTTL too. It logs in as the scope does, so tracking
// needs no credentials of the sidecar's own.
type Tracker struct {
	*Pipe
	// Untracked is why Redis announces nothing, or nil if it does.
	Untracked error

	watcher  Watcher
	slots    *slotWatch // nil if the server moves slots only key by key
	barriers barriers

	// What Redis has refused, so that it is not asked again.
	noTouch, touchApart atomic.Bool
}

// OpenTracker connects a Tracker. Run must follow.
func (n *Node) OpenTracker(ctx context.Context, scope session.Scope, watcher Watcher) (*Tracker, error) {
	const name = "heatsink-listener"
	t := &Tracker{watcher: watcher}
	scope.RESP3 = true
	g, err := n.openShared(ctx, scope, name, func(g *greeter) error {
		if movesSlotsWhole(g.hello) {
			t.slots = &slotWatch{subscribed: map[string]bool{}}
		}
		_, err := g.ask("CLIENT", "TRACKING", "ON")
		if refused(err, "NOPERM") || refused(err, "ERR ") {
			t.Untracked, err = err, nil
		}
		return err
	})
	if refused(err, unknownCommand) || refused(err, "NOPROTO") {
		t.Untracked, scope.RESP3 = err, false
		g, err = n.openShared(ctx, scope, name, func(*greeter) error { return nil })
	}
	if err != nil {
		return nil, err
	}
	t.attach(newPipe(g, n))
	return t, nil
}

func (t *Tracker) attach(pipe *Pipe) {
	t.Pipe, pipe.onPush = pipe, t.hear
	pipe.isPush = func(start []byte) bool { return isPush(start) && !confirmsSubscription(start) }
}

func (t *Tracker) hear(piece resp.Piece) {
	if piece.First && t.slots != nil && endsSubscription(piece.Bytes) {
		t.slots.forget()
		t.watcher.InvalidateAll()
	}
	body, ok := bytes.CutPrefix(piece.Bytes, []byte(">2\r\n$10\r\ninvalidate\r\n"))
	if !ok || !piece.First {
		return
	}
	if !piece.Last || body[0] != '*' { // too long to read, or a flush
		t.watcher.InvalidateAll()
		return
	}
	_, keys := redcon.ReadNextRESP(body)
	keys.ForEach(func(key redcon.RESP) bool {
		t.watcher.Invalidate(key.Data)
		return true
	})
}

// StartPTTL asks for a key's TTL, which is very long if it has none or does not exist. On a
// Tracker, Redis also announces the next change to the key, from when wait returns.
func (p *Pipe) StartPTTL(key string) (wait func() (ttl time.Duration, exists bool, err error)) {
	answer := p.Start(resp.AppendCommand(nil, "PTTL", key), resp.WholeReply)
	return func() (time.Duration, bool, error) { return ttlOf(answer()) }
}

// Arm is StartPTTL and its wait. It calls armed between the announcements that come
// before Redis's answer and those that come after.
func (t *Tracker) Arm(key string, armed func()) (ttl time.Duration, exists bool, err error) {
	done := make(chan struct{})
	t.start(resp.AppendCommand(nil, "PTTL", key), resp.WholeReply, func(reply []byte, lost error) {
		ttl, exists, err = ttlOf(reply, lost)
		armed()
		close(done)
	})
	<-done
	return ttl, exists, err
}

func ttlOf(reply []byte, lost error) (ttl time.Duration, exists bool, err error) {
	if lost != nil {
		return 0, false, lost
	}
	ms, ok := resp.Integer(reply)
	if ttl = math.MaxInt64; ms >= 0 && ms < ttl.Milliseconds() {
		ttl = time.Duration(ms) * time.Millisecond
	}
	switch {
	case resp.HasPrefix(reply, "-NOPERM") && !bytes.Contains(reply, []byte("'pttl' command")):
		err = ErrKeyForbidden
	case refusesCommand(reply):
		err = ErrTTLRefused
	case !ok:
		err = &RefusedError{Command: "PTTL", Reply: errorText(reply)}
	}
	return ttl, ms != -2, err
}

// Touch counts an access to each of the keys, for Redis's LRU or LFU. A key may be
// named many times. It does not wait, and sends nothing to a node that is behind.
func (t *Tracker) Touch(keys []string) (sent bool) {
	if t.noTouch.Load() || !t.Ready() {
		return false
	}
	oneKey := t.TouchesApart()
	t.Post(func(reply []byte) {
		if oneKey {
			t.noteTouch(reply)
		} else if refusesCommand(reply) {
			t.touchApart.Store(true)
		}
	}, append([]string{"TOUCH"}, keys...)...)
	return true
}

// TouchesApart reports whether each Touch must be of one key: Redis has refused one of
// several, as an ACL with selectors may.
func (t *Tracker) TouchesApart() bool { return t.touchApart.Load() }

// noteTouch is given the reply to a TOUCH of one key, and reports whether it is a refusal.
func (t *Tracker) noteTouch(reply []byte) bool {
	refusal := refusesCommand(reply)
	if refusal {
		t.noTouch.Store(true)
		t.watcher.Refused(&RefusedError{Command: "TOUCH", Reply: errorText(reply)})
	}
	return refusal
}

// refusesCommand is false for the errors that tell of the node's state, such as MOVED.
func refusesCommand(reply []byte) bool {
	return resp.HasPrefix(reply, "-NOPERM") || resp.HasPrefix(reply, "-ERR ")
}
