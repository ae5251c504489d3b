package upstream

import (
	"bytes"
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"heatsink/internal/redis/resp"
)

// Filler reads hot keys for a scope's cache, and hears when they change.
//
// Its fill connection has CLIENT TRACKING on, redirected to its listener. Both
// log in as the scope does, so tracking needs no credentials of the sidecar's
// own, and the listener speaks RESP3, so it needs no access to a channel. They
// end together, because either is useless alone.
type Filler struct {
	// Untracked is why Redis announces nothing, or nil if it does.
	Untracked error

	fill     *Pipe
	listener *listener // nil if Untracked
	touch    toucher
}

// Refusals are told when Redis refuses what a Filler can do without.
type Refusals struct{ Touch, Subscribe func(error) }

// OpenFiller connects a Filler. Run must follow.
func (n *Node) OpenFiller(ctx context.Context, scope Scope, watcher Watcher, refusals Refusals) (*Filler, error) {
	f := &Filler{touch: toucher{onRefusal: refusals.Touch}}
	var id string
	var slots *slotWatch
	login := scope
	login.RESP3 = true
	pipe, err := n.open(ctx, login, "heatsink-listener", func(g *greeter) error {
		_, rest, _ := bytes.Cut(g.hello, []byte("$2\r\nid\r\n:"))
		digits, _, _ := bytes.Cut(rest, []byte("\r\n"))
		if id = string(digits); movesSlotsWhole(g.hello) {
			slots = &slotWatch{onRefusal: refusals.Subscribe, subscribed: map[string]bool{}}
		}
		return nil
	})
	if err = f.noteRefusal(err); err != nil {
		return nil, err
	}
	f.fill, err = n.open(ctx, scope, "heatsink-fill", func(g *greeter) error {
		if f.Untracked != nil {
			return nil
		}
		_, err := g.ask("CLIENT", "TRACKING", "ON", "REDIRECT", id)
		return f.noteRefusal(err)
	})
	if err == nil && f.Untracked == nil {
		f.listener = newListener(pipe, watcher, &f.touch, slots)
	} else if pipe != nil {
		pipe.Close()
	}
	if err != nil {
		return nil, err
	}
	return f, nil
}

// noteRefusal lets the Filler go on untracked if err is Redis saying no.
func (f *Filler) noteRefusal(err error) error {
	if _, refused := errors.AsType[*RefusedError](err); refused {
		f.Untracked = err
		return nil
	}
	return err
}

// Run serves both connections until one ends, and returns the reason.
func (f *Filler) Run() error {
	if f.listener == nil {
		return f.fill.Run()
	}
	var listening sync.WaitGroup
	listening.Go(func() { f.fill.end(f.listener.pipe.Run()) })
	err := f.fill.Run()
	f.listener.pipe.Close()
	listening.Wait()
	return err
}

// Close makes Run return ErrClosed.
func (f *Filler) Close() { f.fill.Close() }

// Tick is Pipe.Tick for both connections.
func (f *Filler) Tick(now time.Duration) {
	if f.listener != nil {
		f.listener.pipe.Tick(now)
	}
	f.fill.Tick(now)
}

// Barrier has the Watcher synced up to a count of hand-overs, for a read of key. The
// channel is closed when that is done, has failed or is late. first is true for the one
// caller on whose account a command is sent. The Filler must not be Untracked.
func (f *Filler) Barrier(key []byte, handOvers uint64) (over <-chan struct{}, first bool) {
	return f.listener.join(key, handOvers)
}

// Fetched is what a Fetch brings.
type Fetched struct {
	Reply   []byte        // owned
	TTL     time.Duration // the least that the key had, which is very long if it had none
	Missing bool          // the key did not exist
}

// Why a Fetch brings no reply.
var (
	ErrReadRefused = errors.New("the read was answered with an error")
	ErrForbidden   = errors.New("the user may not make the read")
	ErrTTLRefused  = errors.New("PTTL was answered with an error")
	ErrTooLarge    = errors.New("the reply is too large")
)

// Fetch sends a read of key and calls done once. It does not wait.
//
// PTTL goes before the read and after it. The first alone would miss a key that
// is created in between, and the second alone one that expires in between.
func (f *Filler) Fetch(request, key []byte, limit int, done func(Fetched, error)) {
	pttl := AppendCommand(nil, "PTTL", string(key))
	x := &fetch{limit: limit, done: done, Fetched: Fetched{TTL: math.MaxInt64}}
	if f.fill.Send(x, bytes.Join([][]byte{pttl, request, pttl}, nil), 3) != nil {
		x.Fail()
	}
}

// fetch receives the three replies of a Fetch.
type fetch struct {
	limit int
	done  func(Fetched, error)

	Fetched
	replies int
	err     error
}

func (x *fetch) Receive(piece resp.Piece) {
	if x.replies == 1 {
		x.receiveRead(piece)
	} else if piece.First {
		x.receiveTTL(piece.Bytes)
	}
	if !piece.Last {
		return
	}
	if x.replies++; x.replies == 3 {
		x.done(x.Fetched, x.err)
	}
}

func (x *fetch) receiveRead(piece resp.Piece) {
	switch {
	case piece.First && resp.HasPrefix(piece.Bytes, "-NOPERM"):
		x.err = ErrForbidden
	case piece.First && resp.IsError(piece.Bytes):
		x.err = ErrReadRefused
	case x.err != nil:
	case len(x.Reply)+len(piece.Bytes) > x.limit:
		x.Reply, x.err = nil, ErrTooLarge
	default:
		x.Reply = append(x.Reply, piece.Bytes...)
	}
}

func (x *fetch) receiveTTL(reply []byte) {
	ms, ok := resp.Integer(reply)
	switch {
	case !ok && x.err == nil:
		x.err = ErrTTLRefused
	case ms == -2:
		x.Missing = true
	case ok && ms >= 0 && ms < x.TTL.Milliseconds():
		x.TTL = time.Duration(ms) * time.Millisecond
	}
}

func (x *fetch) Flush() {}

func (x *fetch) Fail() { x.done(Fetched{}, ErrClosed) }
