// Package cluster makes many Redis nodes answer as one.
//
// A Router takes a batch of one client's commands to the nodes that have their
// keys, follows redirects, and returns the replies in order. A Session stands in
// for the client's own connection: it keeps that state on each node, and answers
// as a single node that owns every slot.
//
// Both work a batch at a time, and finish it before they take the next. Replies
// must leave in order anyway, so little is lost by that, and a command that has
// to be sent again can never land after one from a later batch.
//
// A Router belongs to one goroutine.
package cluster

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/merge"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
)

// ErrLost means that a command may or may not have run. Its client must be
// disconnected.
var ErrLost = errors.New("a connection was lost with a write on it")

// keptParts is the most room for commands that a Router keeps between batches.
const keptParts = 128

// Env is what all Routers and Sessions share.
type Env struct {
	Topology *topology.Topology
	// MaxHeld bounds what one client has held for it, in each of: its commands,
	// the replies to one batch, pushes, and a transaction.
	MaxHeld int

	Redirects atomic.Uint64
}

// Link is a pipelined connection to a node. An *upstream.Lane also merges.
type Link interface {
	Send(to upstream.Receiver, requests []byte, n int) error
}

// Command is a client's command. Raw is borrowed until Run returns, and the rest
// only for the call of Add.
type Command struct {
	*resp.Command
	Spec *command.Spec
	Keys []command.Key

	Replica *upstream.Node // where to try a read first; may be nil
}

// Router carries one client's commands.
type Router struct {
	env    *Env
	open   func(*upstream.Node) (Link, error)
	home   func(*topology.Map) *upstream.Node
	writes *Writes

	calls    []call
	parts    []part
	requests []byte // those of commands that were split
	joined   []byte
	ordered  bool // some part may have to wait for another

	legs    map[Link]*leg
	round   []*leg
	gates   map[int]gate
	arrived chan struct{}
	held    atomic.Int64 // bytes of replies, from all legs
}

// call is one command, and the parts that were made of it.
type call struct {
	parts int
	join  join
}

// part is one request to one node.
type part struct {
	raw     []byte
	slot    int    // or noSlot
	keys    uint64 // the same for parts with the same keys
	multi   bool   // it has several
	write   bool   // it is not safe to repeat
	changes bool   // WAIT must cover it
	loose   bool   // its keys are not known for sure
	script  bool   // its reply may be any error that the client likes
	after   bool   // it runs after all the parts before it
	hot     merge.Command
	queued  [][]byte // for a transaction, the reply to each request before EXEC

	node   *upstream.Node // where it must go, in place of its slot's primary
	via    via
	tries  int
	state  state
	reply  []byte
	sentTo *upstream.Node
}

const noSlot = -1

// via is why a part has a node.
type via uint8

const (
	viaMap via = iota
	viaCaller
	viaReplica
	viaMoved
	viaAsk
)

type state uint8

const (
	pending state = iota
	sent
	done
	lost
)

// NewRouter returns a Router that reaches nodes through open, which may wait,
// and notes in writes where it wrote.
func NewRouter(env *Env, open func(*upstream.Node) (Link, error), writes *Writes) *Router {
	return &Router{env: env, open: open, home: Home, writes: writes, arrived: make(chan struct{}, 1)}
}

// Home returns the node for commands without keys, or nil if there is none. It is
// the same for all clients, so that PUBLISH and CLIENT LIST count them all.
func Home(m *topology.Map) *upstream.Node {
	for _, shard := range m.Shards {
		if shard.Primary.RecentFailure() == nil {
			return shard.Primary
		}
	}
	if len(m.Shards) > 0 {
		return m.Shards[0].Primary
	}
	return nil
}

// Len returns the number of commands in the batch.
func (r *Router) Len() int { return len(r.calls) }

// Add puts a command in the batch.
func (r *Router) Add(cmd Command) {
	p := describe(cmd)
	if p.multi && r.env.Topology.Map().Cluster && r.split(cmd) {
		return
	}
	if cmd.Replica != nil {
		p.node, p.via = cmd.Replica, viaReplica
	}
	r.ordered = r.ordered || p.multi || p.after || p.node != nil
	r.calls = append(r.calls, call{parts: 1})
	r.parts = append(r.parts, p)
}

// MayMerge says that the last len(hot) commands are hot, and can be merged as these.
func (r *Router) MayMerge(hot []merge.Command) {
	for i, cmd := range hot {
		r.parts[len(r.parts)-len(hot)+i].hot = cmd
	}
}

// addAt puts in the batch a request for one node, which is not redirected.
func (r *Router) addAt(node *upstream.Node, raw []byte) {
	r.calls = append(r.calls, call{parts: 1})
	r.parts = append(r.parts, part{raw: raw, slot: noSlot, node: node, via: viaCaller})
}

// Run carries out the batch and empties it. It calls deliver with each reply,
// borrowed, in order. With ErrLost it has stopped at the first that is unknown.
func (r *Router) Run(now time.Duration, deliver func(reply []byte)) error {
	r.carry(now)
	return r.collect(deliver)
}

// carry sends the parts in rounds, until each has its last reply or one is lost.
// Nothing is sent after that: a repeated read could show a later, lost write.
func (r *Router) carry(now time.Duration) {
	var patience patience
	for first := 0; first < len(r.parts); {
		r.plan(first)
		r.exchange(now)
		r.verifyRedirects(first, now)
		again, wait := r.review(first, &patience)
		if again {
			r.ordered = true
		}
		for first < len(r.parts) && r.parts[first].state == done {
			first++
		}
		if slices.ContainsFunc(r.parts[first:], func(p part) bool { return p.state == lost }) {
			return
		}
		if wait {
			patience.wait()
		}
	}
}

func (r *Router) collect(deliver func(reply []byte)) error {
	defer r.Discard()
	parts := r.parts
	for _, c := range r.calls {
		for i := range c.parts {
			if parts[i].state != done {
				return ErrLost
			}
		}
		deliver(r.reply(c.join, parts[:c.parts]))
		clear(parts[:c.parts]) // a large reply need not wait for the others to be freed
		parts = parts[c.parts:]
	}
	return nil
}

// Discard empties the batch.
func (r *Router) Discard() {
	clear(r.parts)
	r.calls, r.parts, r.requests, r.ordered = r.calls[:0], r.parts[:0], trimmed(r.requests), false
	if cap(r.parts) > keptParts {
		r.calls, r.parts, r.gates = nil, nil, nil
	}
	r.joined = trimmed(r.joined)
	r.held.Store(0)
	for _, l := range r.legs {
		l.reset()
	}
}

// trimmed empties a buffer, and lets go of a large one.
func trimmed(buf []byte) []byte {
	if cap(buf) > 16<<10 {
		return nil
	}
	return buf[:0]
}
