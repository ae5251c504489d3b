package upstream

import (
	"errors"
	"sync"
	"sync/atomic"

	"heatsink/internal/clock"
	"heatsink/internal/fifo"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/sock"
)

const (
	// maxUnsent is the backlog at which a Pipe stops being Ready.
	maxUnsent = 4 << 20
	// keptUnsent is the most room for requests that is kept after a burst.
	keptUnsent = 256 << 10
	// maxUnflushed bounds the receivers that hold replies, and so a buffer, at one time.
	maxUnflushed = 32
)

// Why a Pipe ends, other than by an error of its connection.
var (
	ErrClosed  = errors.New("closed")
	ErrSilent  = errors.New("no reply from Redis within the upstream timeout")
	errUnasked = errors.New("reply from Redis that nobody asked for")
)

// Receiver takes the replies to what it sent. A Pipe calls it from its reader
// goroutine, holding no lock, so whatever time it takes is taken from everyone.
type Receiver interface {
	// Receive is given each piece of each reply, borrowed.
	Receive(piece resp.Piece)
	// Flush follows one or more calls of Receive, when no more is at hand.
	Flush()
	// Fail says that the remaining replies will never come, and that Redis may
	// or may not have run their commands. It may be called more than once.
	Fail()
}

// Pipe is a pipelined connection that many goroutines share.
type Pipe struct {
	conn *sock.Conn
	node *Node
	wake chan struct{}

	// Set before Run.
	isPush func(start []byte) bool // tells a push from a reply
	onPush func(resp.Piece)        // nil drops them

	mu      sync.Mutex
	unsent  []byte
	waiters fifo.Queue[waiter]
	sent    uint64 // requests so far
	batches uint64 // that the writer has taken
	err     error
	crowd   crowd

	// Reader goroutine only.
	replies   *resp.ReplyReader
	current   waiter
	inPush    bool
	unflushed []Receiver

	answered   atomic.Uint64 // whole replies so far
	caughtUpAt atomic.Uint64 // the number of those at which a stall is over
	reads      atomic.Uint64
	inReply    atomic.Bool
	troubles   atomic.Uint32 // a set of trouble

	seen watch // Tick only
}

type waiter struct {
	to      Receiver
	replies int
}

// trouble is a reason to give a Pipe no more work.
type trouble = uint32

const (
	ended trouble = 1 << iota
	stalled
	backlogged
)

func newPipe(g *greeter, node *Node) *Pipe {
	return &Pipe{conn: g.conn, replies: g.replies, node: node, wake: make(chan struct{}, 1), isPush: isPush}
}

func isPush(start []byte) bool { return start[0] == '>' }

// Ready reports whether the Pipe is open and keeping up. It is advice: Send
// takes requests regardless, so senders bound the backlog by asking first.
func (p *Pipe) Ready() bool { return p.troubles.Load() == 0 }

// Stalled reports whether all that keeps the Pipe from being Ready is late replies.
func (p *Pipe) Stalled() bool { return p.troubles.Load() == stalled }

// Ended reports whether the Pipe takes no more, and gives no reply after a Fail.
func (p *Pipe) Ended() bool { return p.troubles.Load()&ended != 0 }

// InReply reports whether a long reply is arriving, or waits for its Receiver.
func (p *Pipe) InReply() bool { return p.inReply.Load() }

// Send queues a copy of requests that have n replies. On an error, nothing was or will be sent.
func (p *Pipe) Send(to Receiver, n int, requests ...[]byte) error {
	return p.Compose(nil, to, func(uint64) ([][]byte, int) { return requests, n })
}

// Compose is Send for requests that depend on what comes before them. Nothing else is queued while
// compose runs. It is given a number that changes whenever what is queued leaves for Redis.
// from is nil for requests that must not wait for other clients'.
func (p *Pipe) Compose(from *Sender, to Receiver, compose func(batch uint64) (requests [][]byte, replies int)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		return p.err
	}
	requests, n := compose(p.batches)
	if n == 0 {
		return nil
	}
	p.waiters.Push(waiter{to: to, replies: n})
	p.sent += uint64(n)
	p.node.Commands.Add(uint64(n))
	for _, request := range requests {
		p.queue(request)
	}
	if p.crowd.count(from); p.crowd.awaited && p.gathered() {
		p.crowd.awaited = false
		clock.Wake(p.wake)
	}
	return nil
}

func (p *Pipe) queue(data []byte) {
	if len(p.unsent) == 0 {
		clock.Wake(p.wake)
	}
	if p.unsent = append(p.unsent, data...); len(p.unsent) > maxUnsent {
		p.troubles.Or(backlogged)
	}
}

// Close makes Run return ErrClosed.
func (p *Pipe) Close() { p.end(ErrClosed) }

func (p *Pipe) end(err error) {
	p.mu.Lock()
	p.endLocked(err)
	p.mu.Unlock()
}

// endLocked is the one way out. It keeps the first error.
func (p *Pipe) endLocked(err error) {
	if p.err == nil {
		p.err = err
		p.troubles.Or(ended)
		p.conn.Close()
		clock.Wake(p.wake)
	}
}

// Run serves the connection until it ends, fails all who still wait, and
// returns the reason.
func (p *Pipe) Run() error {
	var writer sync.WaitGroup
	writer.Go(p.write)
	p.end(p.read())
	writer.Wait()

	// Send no longer touches the queue.
	if p.current.replies > 0 {
		p.current.to.Fail()
	}
	for ; p.waiters.Len() > 0; p.waiters.Pop() {
		p.waiters.Front().to.Fail()
	}
	return p.err
}

func (p *Pipe) write() {
	var batch []byte
	var g gatherer
	defer g.close()
	for range p.wake {
		g.letOthersJoin(p) // it may take a wake-up, so all that one can be for is looked at below
		if cap(batch) > keptUnsent {
			batch = nil
		}
		p.mu.Lock()
		batch, p.unsent = p.unsent, batch[:0]
		p.batches, p.crowd.awaited, p.crowd.urgent = p.batches+1, false, false
		if len(batch) > maxUnsent {
			p.troubles.And(^backlogged)
		}
		err := p.err
		p.mu.Unlock()
		if err == nil && len(batch) > 0 {
			_, err = p.conn.Write(batch)
		}
		if err != nil {
			p.end(err)
			return
		}
	}
}

func (p *Pipe) read() error {
	for {
		if err := p.deliverBuffered(); err != nil {
			return err
		}
		if err := p.replies.Fill(); err != nil {
			return err
		}
		p.reads.Add(1)
	}
}

// deliverBuffered hands out the replies that have arrived, and only then flushes their
// receivers. So each makes one write, however its replies lie among the others'.
func (p *Pipe) deliverBuffered() error {
	var answered uint64
	defer func() {
		p.flush()
		p.progress(answered)
	}()
	for {
		piece, err := p.replies.Next()
		if err != nil || len(piece.Bytes) == 0 {
			return err
		}
		if piece.First {
			p.inPush = p.isPush(piece.Bytes)
		}
		if p.inPush {
			if p.onPush != nil {
				p.onPush(piece)
			}
			continue
		}
		if p.current.replies == 0 && !p.nextWaiter() {
			return errUnasked
		}
		if n := len(p.unflushed); n == 0 || p.unflushed[n-1] != p.current.to {
			if n == maxUnflushed {
				p.flush()
			}
			p.unflushed = append(p.unflushed, p.current.to)
		}
		if piece.First != piece.Last {
			p.inReply.Store(piece.First)
		}
		p.current.to.Receive(piece)
		if piece.Last {
			p.current.replies--
			answered++
		}
	}
}

func (p *Pipe) flush() {
	for i, to := range p.unflushed {
		to.Flush()
		p.unflushed[i] = nil
	}
	p.unflushed = p.unflushed[:0]
}

func (p *Pipe) nextWaiter() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waiters.Len() == 0 {
		return false
	}
	p.current = *p.waiters.Front()
	p.waiters.Pop()
	return true
}

func (p *Pipe) progress(answered uint64) {
	if answered == 0 {
		return
	}
	if all := p.answered.Add(answered); p.troubles.Load()&stalled != 0 && all >= p.caughtUpAt.Load() {
		p.troubles.And(^stalled)
	}
}
