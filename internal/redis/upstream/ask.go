package upstream

import (
	"errors"

	"heatsink/internal/redis/resp"
)

// ErrTooLarge is why Fetch gives no reply that is past its limit.
var ErrTooLarge = errors.New("the reply is too large")

// Post sends a command with a short reply, and does not wait. It calls done once, with the
// start of that reply, which is borrowed, or with nil if none will come.
func (p *Pipe) Post(done func(reply []byte), args ...string) {
	if p.Send(&posted{done}, 1, resp.AppendCommand(nil, args...)) != nil {
		done(nil)
	}
}

type posted struct{ done func([]byte) } // nil once called

func (p *posted) Receive(piece resp.Piece) {
	if done := p.done; done != nil {
		p.done = nil
		done(piece.Bytes)
	}
}

func (p *posted) Flush() {}

func (p *posted) Fail() { p.Receive(resp.Piece{}) }

// Fetch sends one request, and waits for its reply, which is owned.
func (p *Pipe) Fetch(request []byte, limit int) ([]byte, error) { return p.Start(request, limit)() }

// Start is Fetch in two halves, so that several requests share a round trip.
func (p *Pipe) Start(request []byte, limit int) (wait func() ([]byte, error)) {
	f := &fetch{limit: limit, done: make(chan error, 1)}
	if err := p.Send(f, 1, request); err != nil {
		f.end(err)
	}
	return func() ([]byte, error) {
		if err := <-f.done; err != nil {
			return nil, err
		}
		return f.reply, nil
	}
}

type fetch struct {
	limit int
	reply []byte
	done  chan error
	ended bool
}

func (f *fetch) Receive(piece resp.Piece) {
	if f.limit -= len(piece.Bytes); f.limit < 0 {
		f.end(ErrTooLarge)
	} else if f.reply = append(f.reply, piece.Bytes...); piece.Last {
		f.end(nil)
	}
}

func (f *fetch) Flush() {}

func (f *fetch) Fail() { f.end(ErrClosed) }

func (f *fetch) end(err error) {
	if !f.ended {
		f.ended = true
		f.done <- err
	}
}
