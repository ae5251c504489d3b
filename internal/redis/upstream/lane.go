package upstream

import (
	"context"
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
// Cold commands go through Send, and never wait. Hot ones go through Gather,
// into a round that is merged. One round is in flight while the next gathers.
// If the last round merged well, the next also waits, for at most MergeWait,
// until half of the clients seen lately are in it.
type Lane struct {
	*Pipe
	OpenedAt time.Duration
	ReadOnly bool // it is in a cluster's READONLY mode; for the goroutine that calls Tick

	mu        sync.Mutex
	gathering *round
	spare     []*round // at most maxSpare
	inFlight  int
	paying    bool        // the last round at least halved its commands
	timer     *time.Timer // ends the wait of the gathering round
	timing    bool
	active    activeClients
	trust     merge.Trust
	requests  []byte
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
	r := l.gathering
	l.gathering = nil
	l.stopTimer()
	l.mu.Unlock()
	if r != nil {
		r.Fail()
	}
	return err
}

// WorthGathering reports whether one client's hot commands should go through
// Gather rather than Send, and counts the client among those seen lately.
func (l *Lane) WorthGathering(v *Visitor, cmds []merge.Command, now time.Duration) bool {
	l.mu.Lock()
	company := l.active.count(v, now) > 1
	l.mu.Unlock()
	if company {
		return merge.Steps(cmds) <= maxSteps
	}
	return len(cmds) >= loneRun && merge.Steps(cmds) == 1
}

// Gather takes the first of cmds, at least one, and returns how many. They run
// after all that the client gave to Send. The client must have their replies
// before it uses the Lane again. On an error, nothing was taken.
func (l *Lane) Gather(to Receiver, cmds []merge.Command, now time.Duration) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.troubles.Load()&ended != 0 {
		return 0, ErrClosed
	}
	if l.gathering == nil {
		l.gathering = l.newRound()
	}
	r := l.gathering
	taken := r.batch.Add(len(r.callers), cmds, &l.trust, now)
	r.callers = append(r.callers, to)
	l.advance()
	return taken, nil
}

// Hurry sends the gathering round now.
func (l *Lane) Hurry() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.gathering != nil {
		l.sendRound()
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

// advance sends the gathering round, unless something will call it again.
func (l *Lane) advance() {
	switch r := l.gathering; {
	case r == nil:
	case r.batch.Full():
		l.sendRound()
	case l.inFlight > 0:
	case l.paying && l.node.MergeWait > 0 && len(r.callers) < min(l.active.size()/2, maxQuorum):
		l.startTimer()
	default:
		l.sendRound()
	}
}

func (l *Lane) sendRound() {
	r := l.gathering
	l.stopTimer()
	l.requests = r.batch.AppendRequests(l.requests[:0])
	paying := len(r.callers) > 1 && r.batch.Commands() >= 2*r.batch.Requests()
	if l.Send(r, r.batch.Requests(), l.requests) != nil {
		return // Run is on its way out, and fails the round
	}
	l.gathering, l.paying = nil, paying
	l.inFlight++
}

func (l *Lane) startTimer() {
	switch {
	case l.timing:
	case l.timer == nil:
		l.timer = time.AfterFunc(l.node.MergeWait, l.Hurry)
	default:
		l.timer.Reset(l.node.MergeWait)
	}
	l.timing = true
}

func (l *Lane) stopTimer() {
	if l.timing {
		l.timer.Stop()
		l.timing = false
	}
}

// activeWindow is the span over which a Lane counts its clients.
const activeWindow = 10 * time.Millisecond

// Visitor is one client, to a Lane that counts them. The zero Visitor is new.
type Visitor struct{ window int64 }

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
