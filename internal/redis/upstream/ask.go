package upstream

import (
	"errors"

	"heatsink/internal/redis/resp"
)

// ErrTooLarge is why Fetch gives no reply that is past its limit.
var ErrTooLarge = errors.New("the reply is too large")

// Post sends a command with a short reply, and does not wait. It calls done once, with
// that reply, or with nil if none will come.
func (p *Pipe) Post(done func(reply []byte), args ...string) {
	p.start(resp.AppendCommand(nil, args...), resp.WholeReply, func(reply []byte, _ error) { done(reply) })
}

// Fetch sends one request, and waits for its reply, which is owned.
func (p *Pipe) Fetch(request []byte, limit int) ([]byte, error) { return p.Start(request, limit)() }

// Start is Fetch in two halves, so that several requests share a round trip.
func (p *Pipe) Start(request []byte, limit int) (wait func() ([]byte, error)) {
	var reply []byte
	done := make(chan error, 1)
	p.start(request, limit, func(whole []byte, err error) {
		reply = whole
		done <- err
	})
	return func() ([]byte, error) {
		err := <-done
		return reply, err
	}
}

func (p *Pipe) start(request []byte, limit int, done func([]byte, error)) {
	if err := p.Send(&fetch{limit: limit, done: done}, 1, request); err != nil {
		done(nil, err)
	}
}

// fetch is the Receiver of one reply, which it holds whole.
type fetch struct {
	limit int
	reply []byte
	done  func(reply []byte, err error) // nil once called
}

func (f *fetch) Receive(piece resp.Piece) {
	if f.limit -= len(piece.Bytes); f.limit < 0 {
		f.end(nil, ErrTooLarge)
	} else if f.reply = append(f.reply, piece.Bytes...); piece.Last {
		f.end(f.reply, nil)
	}
}

func (f *fetch) Flush() {}

func (f *fetch) Fail() { f.end(nil, ErrClosed) }

func (f *fetch) end(reply []byte, err error) {
	if done := f.done; done != nil {
		f.done = nil
		done(reply, err)
	}
}
