package proxy

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/fifo"
	"heatsink/internal/redis/cluster"
	"heatsink/internal/redis/merge"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/sock"
	"heatsink/internal/redis/upstream"
	"heatsink/localcache"
)

const (
	// partingTime is how long a client that has ended gets to take its replies,
	// and Redis to send them.
	partingTime = 30 * time.Second
	// lingerTime is how long input is still read after the last reply. Closing a
	// socket with unread input resets it, which can destroy that reply.
	lingerTime = 250 * time.Millisecond
)

// path is where a client's outstanding commands are.
type path uint8

const (
	ownPath path = iota
	lanePath
)

// phase is how far a client is from being closed.
type phase uint8

const (
	serving  phase = iota
	draining       // no more commands are read; own closes when all are answered
	ended          // own is closed, or about to be; nothing more is sent to Redis
	severed        // ended, and the replies still owed will never come
)

// ownConn is a connection to Redis, or a cluster.Session in its place.
type ownConn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// client is one connection from an application.
//
// Two goroutines serve it, and neither waits for the client to read. One reads
// commands (readCommands), and one reads the own connection (readOwn). A lane's
// goroutine delivers that lane's replies. Whoever has replies tries to write
// them at once, and a third goroutine runs only while the socket is full.
//
// mu is held for a whole batch of commands or replies, and released around all
// that can block. It may be held when a lane's or scope's mutex is taken.
type client struct {
	server *Server
	conn   *sock.Conn
	id     uint64
	node   *upstream.Node // nil on a cluster; set under mu before the goroutines start

	writes cluster.Writes

	// Written by readCommands only.
	commands       *resp.CommandReader
	request        request
	now            time.Duration // read once for a batch, and after each wait
	arrivedAt      time.Duration // of the batch
	rules          *rules.Set
	scope          *scope // nil until a plain command needs one
	scopeRetryAt   time.Duration
	branch         *branch // of the scope, on node
	lane           *upstream.Lane
	routed         bool // the router carries the lane path, and lane is not used
	router         *cluster.Router
	replicaTurn    int
	visitor        upstream.Visitor
	staged         []byte // commands for path that are not sent yet
	stagedCount    int
	hot            []merge.Command // staged behind those, to be merged
	gathered       bool            // the latest commands went through Gather
	impatientUntil time.Duration   // until then, nothing goes through Gather
	window         int             // the most replies that may wait on the lane
	plainRun       int             // plain commands in a row that stayed on own
	waitedForHits  bool            // in this batch
	countedDB      int             // the database as of the commands sent, for the detector
	multiSent      bool            // a transaction is open, as of the commands sent
	selectQueued   bool            // in that transaction
	lastOwnWrite   time.Duration
	writesOwn      bool
	presumedIn     bool // see limitUnadmitted
	seam           seam
	tally          tally

	mu      sync.Mutex
	changed sync.Cond // whatever anyone may be waiting for
	phase   phase
	own     ownConn
	session session
	out     output
	matches rules.Tally

	path       path
	slots      fifo.Queue[slot]   // the replies owed, in order
	uses       fifo.Queue[keyUse] // their commands' keys
	hitKeys    fifo.Queue[keyUse] // the keys of those that are hits
	onLane     int                // commands that a lane has
	lateReads  int                // of those, the ones in place of a hit
	replyBytes int                // so far, of the first slot's reply
	mayBlock   bool               // a reply on own may be long in coming
	incoming   incoming
	hidden     hidden

	outlasting   bool // a rule has stale_on_error
	ownLost      bool // in an outage, and not replaced yet
	onlyReads    bool // are outstanding, so the session is as it seems
	givingUp     bool // reads, whose connection is lost
	multiRefused bool // in an outage, and not ended yet

	handOvers   uint64 // the count that its next read must reflect
	handingOver int    // commands not answered yet whose reply may be a hand-over
	monitoring  bool   // its latest command on own was MONITOR

	held       localcache.HeldWrites // writes that are answered but not yet done
	heldReach  reach
	unfenced   fence       // what does not yet cover the writes sent on a lane
	unsure     int         // slots whose command may write keys that it does not name
	freshAfter uint64      // handOvers when the last of those was answered
	late       []*lateRead // for the router to carry next
	parting    *time.Timer // closes own if Redis does not
	farewell   []byte      // the last thing to say
	unfinished bool        // the slots that remain at the end were given up on purpose
}

func newClient(s *Server, conn *sock.Conn, id uint64) *client {
	c := &client{server: s, conn: conn, id: id, window: firstWindow}
	c.commands = resp.NewCommandReader(conn, s.cfg.Limits)
	c.changed.L = &c.mu
	c.out.blocks = &s.blocks
	return c
}

// serve returns when the client is closed and everything it held is released.
// However it starts, the end comes through the own connection closing.
func (c *client) serve(ctx context.Context) {
	var session sync.WaitGroup
	defer session.Wait()
	replies, refusal := c.connect(ctx, &session)
	if replies == nil {
		c.refuse(refusal)
		return
	}
	if c.node != nil {
		// Like Redis after a failover, the sidecar has its clients connect again.
		defer c.node.AfterRetire(c.stop)()
		defer c.node.CloseWhenRetired(c.closeOwn)()
	}
	inputEnded := make(chan struct{})
	go func() {
		defer close(inputEnded)
		c.endInput(c.readCommands())
	}()
	for ; replies != nil; replies = c.outlast(ctx) {
		c.readOwn(replies)
	}
	c.closeOwn()
	c.deliverLast()

	_ = c.conn.CloseWrite()
	linger := time.AfterFunc(lingerTime, func() { c.conn.Close() })
	<-inputEnded
	linger.Stop()
	c.conn.Close()
	c.release()
}

// endInput acts on why no more commands are read, and reads on to see the
// client go.
func (c *client) endInput(why error) {
	_, isBad := errors.AsType[resp.ProtocolError](why)
	if isBad {
		c.server.counts.protocolErrors.Add(1)
	}
	if isBad || errors.Is(why, os.ErrDeadlineExceeded) || errors.Is(why, errEnded) {
		c.mu.Lock()
		c.setFarewell(why)
		c.phase = max(c.phase, draining)
		c.closeOwnIfDrained()
		c.changed.Broadcast()
		c.mu.Unlock()
		c.discardInput()
	}
	// Redis is told what the client told us. It answers what it has read, drops
	// a blocked command, and closes.
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeOwnInput()
}

func (c *client) setFarewell(why error) {
	if bad, ok := errors.AsType[resp.ProtocolError](why); ok {
		c.farewell = redcon.AppendError(nil, "ERR "+bad.Error())
	}
}

// cutShort gives up the commands that Redis cannot finish. The farewell is set
// now, since Redis may close, and the client be ended, before endInput runs.
func (c *client) cutShort(why error) {
	c.setFarewell(why)
	c.unfinished = true
	c.closeOwnInput()
}

func (c *client) discardInput() {
	for {
		_ = c.conn.SetReadDeadline(time.Time{})
		if _, err := io.Copy(io.Discard, c.conn); !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
	}
}

func (c *client) closeOwnIfDrained() {
	switch {
	case c.phase != draining || c.slots.Len() > 0:
	case c.session.raw:
		c.closeOwnInput()
	default:
		c.own.Close()
	}
}

func (c *client) closeOwn() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.own.Close()
}

func (c *client) closeOwnInput() {
	if c.parting == nil {
		c.parting = time.AfterFunc(partingTime, c.closeOwn)
		c.changed.Broadcast()
		_ = c.conn.SetWriteDeadline(time.Now().Add(partingTime))
		_ = c.own.CloseWrite()
	}
}

// deliverLast waits for what a lane still owes, and for the client to take it.
func (c *client) deliverLast() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.phase = max(c.phase, ended)
	c.changed.Broadcast()
	for c.onLane > 0 {
		c.changed.Wait()
	}
	inTurn := (c.slots.Len() == 0 || c.unfinished) && !c.incoming.open
	if inTurn && c.session.replies == repliesOn && !c.session.quit {
		c.out.append(c.farewell)
	}
	_ = c.conn.SetWriteDeadline(time.Now().Add(partingTime))
	c.flush()
	for c.out.writing {
		c.changed.Wait()
	}
}

func (c *client) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropOutput()
	c.abandonSlots()
	c.held.Release(c.server.cfg.Cache)
	c.leaveScope(clock.Now())
	c.parting.Stop()
}

// stop makes the client finish the commands that have been read, and close.
func (c *client) stop() { _ = c.conn.SetReadDeadline(time.Unix(1, 0)) }

// abort closes the client at once.
func (c *client) abort() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.disconnect()
}

func (c *client) disconnect() {
	c.phase = max(c.phase, ended)
	c.dropOutput()
	c.conn.Close()
	if c.own != nil {
		c.own.Close()
	}
}

// wait is changed.Wait for readCommands. The client gets the replies that are
// ready first, since it may be waiting for them.
func (c *client) wait() {
	c.flush()
	c.changed.Wait()
	c.now = clock.Now()
}

// waitFor waits until done, for at most limit, and reports whether it was.
func (c *client) waitFor(limit time.Duration, done func() bool) bool {
	late := false
	timer := time.AfterFunc(limit, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		late = true
		c.changed.Broadcast()
	})
	defer timer.Stop()
	for !done() {
		if late {
			return false
		}
		c.changed.Wait()
	}
	return true
}
