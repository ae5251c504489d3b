package upstream

import (
	"heatsink/internal/redis/merge"
	"heatsink/internal/redis/resp"
)

const (
	maxSpare = 4
	// largestShared bounds a reply to a round, which is held whole so that it can
	// be given to each caller in turn. Past it, the round's callers are failed.
	// It is Redis's own limit on a string.
	largestShared = 512<<20 + resp.WholeReply
)

// round is one merged batch. To the Pipe it is a single Receiver, which passes
// each reply on to the clients it stands for. The Lane's mutex guards it while
// it gathers, and afterwards it belongs to the reader goroutine.
type round struct {
	lane    *Lane
	batch   merge.Batch
	callers []Receiver

	settled int    // replies handled
	long    []byte // the pieces so far of a long reply
	failed  bool
}

func (l *Lane) newRound() *round {
	if last := len(l.spare) - 1; last >= 0 {
		r := l.spare[last]
		l.spare = l.spare[:last]
		return r
	}
	return &round{lane: l}
}

func (r *round) Receive(piece resp.Piece) {
	reply := piece.Bytes
	if !piece.First || !piece.Last {
		if len(r.long)+len(reply) > largestShared {
			r.Fail()
		}
		if !r.failed {
			r.long = append(r.long, reply...)
		}
		if !piece.Last {
			return
		}
		reply, r.long = r.long, nil
	}
	if !r.failed {
		r.settle(reply)
	}
	if r.settled++; r.settled == r.batch.Requests() {
		r.lane.mu.Lock()
		r.lane.inFlight--
		r.lane.advance()
		r.lane.mu.Unlock()
	}
}

func (r *round) settle(reply []byte) {
	l := r.lane
	l.mu.Lock()
	l.trust.Learn(&r.batch, r.settled, reply)
	l.mu.Unlock()
	switch saved := r.batch.Settle(r.settled, reply, r); {
	case saved > 0:
		l.node.Saved.Add(uint64(saved))
	case saved < 0:
		l.node.SumsRefused.Add(1)
	}
}

// Reply implements merge.Outlet.
func (r *round) Reply(caller int, reply []byte) { deliver(r.callers[caller], reply) }

// deliver gives a Receiver a whole reply. A long one goes in the pieces that a Pipe
// would have made of it, so that a slow client is found out as early.
func deliver(to Receiver, reply []byte) {
	first := true
	for ; len(reply) > resp.WholeReply; reply, first = reply[resp.WholeReply:], false {
		to.Receive(resp.Piece{Bytes: reply[:resp.WholeReply], First: first})
		to.Flush()
	}
	to.Receive(resp.Piece{Bytes: reply, First: first, Last: true})
}

// Resend implements merge.Outlet.
func (r *round) Resend(caller int, request []byte) {
	if to := r.callers[caller]; r.lane.Send(to, 1, request) != nil {
		to.Fail()
	}
}

// Flush is the Pipe's last call once all replies are in, so it also frees the round.
func (r *round) Flush() {
	for _, to := range r.callers {
		to.Flush()
	}
	if r.settled < r.batch.Requests() {
		return
	}
	r.batch.Reset()
	clear(r.callers)
	r.callers, r.settled, r.failed = r.callers[:0], 0, false

	l := r.lane
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.spare) < maxSpare {
		l.spare = append(l.spare, r)
	}
}

func (r *round) Fail() {
	r.failed, r.long = true, nil
	for _, to := range r.callers {
		to.Fail()
	}
}
