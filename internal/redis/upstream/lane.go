package upstream

import (
	"context"
	"slices"
	"sync"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/redis/merge"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
)

const (
	// maxSteps is the most round trips that merging may make of one pipeline.
	maxSteps = 3
	// loneRun is the fewest commands of a lone client that are worth merging:
	// whatever it sends next has to wait for their replies.
	loneRun = 8
	// maxQuorum is the most clients that a round waits for.
	maxQuorum = 32
)

// Lane is a Pipe that a scope's clients share for plain commands.
//
// Cold commands go through Send, and never wait for a round. Hot ones go through Gather,
// into a round that is merged. One round is in flight while the next gathers.
// If the last round merged well, the next also waits, for at most MergeWait,
// until half of the clients seen lately are in it.
//
// Writes that linger gather apart, in a round for each length of time, until the first is due.
type Lane struct {
	*Pipe
	OpenedAt time.Duration
	ReadOnly bool   // it is in a cluster's READONLY mode; for the goroutine that calls Tick
	Writes   Writes // set before the first Gather

	mu        sync.Mutex
	gathering []*round // at most one for each linger in the rules
	spare     []*round // at most maxSpare
	inFlight  int      // rounds that did not linger
	paying    bool     // the last of those at least halved its commands
	active    activeClients
	trust     merge.Trust
	requests  [1][]byte
}

// Writes is told of each write that a round sends: as it is queued, and when it is answered or lost.
type Writes interface {
	BeginWrite(keyHash uint64)
	EndWrite(keyHash uint64)
}

// OpenLane connects a Lane. Run must follow. A cluster's replica answers reads
// only on a lane that is opened as one.
func (n *Node) OpenLane(ctx context.Context, scope session.Scope, clusterReplica bool) (*Lane, error) {
	g, err := n.openShared(ctx, scope, "heatsink-lane", func(g *greeter) (err error) {
		if clusterReplica {
			_, err = g.ask("READONLY")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return &Lane{Pipe: newPipe(g, n), OpenedAt: clock.Now(), ReadOnly: clusterReplica}, nil
}

// Run is Pipe.Run, and also fails those who are still gathering.
func (l *Lane) Run() error {
	err := l.Pipe.Run()
	l.mu.Lock()
	rounds := l.gathering
	l.gathering = nil
	for _, r := range rounds {
		r.stopTimer()
		r.serial++
	}
	l.mu.Unlock()
	for _, r := range rounds {
		r.Fail()
	}
	return err
}

// WorthGathering reports whether one client's hot commands should go through
// Gather rather than Send, and counts the client among those seen lately.
func (l *Lane) WorthGathering(v *Visitor, cmds []merge.Command, now time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if lingerOf(cmds) > 0 || l.active.count(v, now) > 1 {
		return merge.Steps(cmds) <= maxSteps
	}
	return len(cmds) >= loneRun && merge.Steps(cmds) == 1
}

// lingerOf returns how long commands wait that go together.
func lingerOf(cmds []merge.Command) time.Duration {
	linger := cmds[0].Linger
	for i := 1; i < len(cmds) && linger > 0; i++ {
		linger = min(linger, cmds[i].Linger)
	}
	return linger
}

// Gather takes the first of cmds, at least one, and returns how many. They run after all that the client
// gave to Send. Until it has their replies, it may use only GatherMore. On an error, nothing was taken.
func (l *Lane) Gather(v *Visitor, to Receiver, cmds []merge.Command, now time.Duration) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.troubles.Load()&ended != 0 {
		return 0, ErrClosed
	}
	linger := lingerOf(cmds)
	if linger > 0 && !l.trust.MaySum(&cmds[0], now) { // its reply is what others need
		linger = 0
	}
	r := l.roundFor(linger)
	if r == nil {
		r = l.newRound(linger)
		l.gathering = append(l.gathering, r)
	}
	v.round, v.serial, v.caller = r, r.serial, merge.Caller{Number: len(r.callers)}
	r.callers = append(r.callers, to)
	return l.add(v, cmds, now), nil
}

// GatherMore is Gather for a client that is owed a round's replies. It takes what can still join that round.
func (l *Lane) GatherMore(v *Visitor, cmds []merge.Command, now time.Duration) (taken int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !v.gathering() {
		return 0
	}
	return l.add(v, cmds, now)
}

func (l *Lane) add(v *Visitor, cmds []merge.Command, now time.Duration) (taken int) {
	r := v.round
	switch taken = r.batch.Add(&v.caller, cmds, &l.trust, now); {
	case r.linger == 0:
		l.advance()
	case r.batch.Full():
		l.sendRound(r)
	default:
		for i := range cmds { // those that were not taken wait for its replies
			r.sendBy(cmds[i].Due, now)
		}
	}
	return taken
}

func (l *Lane) roundFor(linger time.Duration) *round {
	for _, r := range l.gathering {
		if r.linger == linger {
			return r
		}
	}
	return nil
}

// Hurry sends the client's round now, if it is gathering.
func (l *Lane) Hurry(v *Visitor) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if v.gathering() {
		l.sendRound(v.round)
	}
}

// StopLingering is Hurry for a round that lingers.
func (l *Lane) StopLingering(v *Visitor) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if v.gathering() && v.round.linger > 0 {
		l.sendRound(v.round)
	}
}

// LeaveReadOnly is for a Lane to a cluster's replica that has been promoted. If the node
// becomes a replica again it then redirects reads, where it would have answered them from
// data that lags. A Lane that cannot change its mode ends, so that another is opened.
func (l *Lane) LeaveReadOnly() {
	l.ReadOnly = false
	l.Post(func(reply []byte) {
		if reply != nil && resp.IsError(reply) {
			l.Close()
		}
	}, "READWRITE")
}

// ForgetPermissions is called when the scope's ACL may have changed.
func (l *Lane) ForgetPermissions(now time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trust.Forget(now)
}

// advance sends the round that does not linger, unless something will call it again.
func (l *Lane) advance() {
	switch r := l.roundFor(0); {
	case r == nil:
	case r.batch.Full():
		l.sendRound(r)
	case l.inFlight > 0:
	case l.paying && l.node.MergeWait > 0 && len(r.callers) < min(l.active.size()/2, maxQuorum):
		if !r.timing {
			now := clock.Now()
			r.sendBy(now+l.node.MergeWait, now)
		}
	default:
		l.sendRound(r)
	}
}

func (l *Lane) sendRound(r *round) {
	r.stopTimer()
	l.requests[0] = r.batch.AppendRequests(l.requests[0][:0])
	paying, lingered := len(r.callers) > 1 && r.batch.Commands() >= 2*r.batch.Requests(), r.linger > 0
	if l.Compose(nil, r, func(uint64) ([][]byte, int) { return l.requests[:], r.begin() }) != nil {
		return // Run is on its way out, and fails the round
	}
	l.gathering = slices.DeleteFunc(l.gathering, func(other *round) bool { return other == r })
	if r.serial++; !lingered {
		l.paying = paying
		l.inFlight++
	}
}

// activeWindow is the span over which a Lane counts its clients.
const activeWindow = 10 * time.Millisecond

// Visitor is one client, to a Lane. The zero Visitor is new.
type Visitor struct {
	Sender
	window int64

	round  *round // that it joined last
	serial uint64
	caller merge.Caller
}

func (v *Visitor) gathering() bool { return v.round != nil && v.round.serial == v.serial }

// activeClients counts the clients with hot commands, in this window and the last.
type activeClients struct {
	window       int64
	this, before int
}

func (c *activeClients) count(v *Visitor, now time.Duration) int {
	switch window := int64(now/activeWindow) + 1; {
	case window == c.window+1:
		*c = activeClients{window: window, before: c.this}
	case window > c.window:
		*c = activeClients{window: window}
	}
	if v.window != c.window {
		v.window = c.window
		c.this++
	}
	return c.size()
}

func (c *activeClients) size() int { return max(c.this, c.before) }
