package cluster

import (
	"errors"
	"fmt"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
)

// maxLegs bounds the links that a Router remembers. Past it, it starts afresh.
const maxLegs = 1024

// gate is what a round has sent for one slot. A later part of that slot joins the
// round only if a redirect could not make it pass an earlier one:
//
//   - It goes to the same node. There a key that has moved stays moved, so later
//     commands on it are redirected too.
//   - No earlier part has several keys, unless it has the same or neither writes.
//     Those can get TRYAGAIN while a command on one of the keys runs.
type gate struct {
	node       *upstream.Node
	multiKeys  uint64
	multi      bool
	multiWrite bool
	closed     bool
}

func (g *gate) admits(p *part, node *upstream.Node) bool {
	conflicts := g.multi && (g.multiWrite || p.write) && (g.multiKeys != p.keys || p.tries > 0)
	if g.closed = g.closed || g.node != node || conflicts; g.closed {
		return false
	}
	if p.multi {
		if g.multi && g.multiKeys != p.keys {
			g.multiKeys = 0 // no one list of keys is the same as both
		} else {
			g.multiKeys = p.keys
		}
		g.multi, g.multiWrite = true, g.multiWrite || p.write
	}
	return true
}

// roundSoFar is what plan has met, besides what the gates hold.
type roundSoFar struct {
	slotted     bool // a part with a slot. Those without one share a node, and so their order
	widelyReads bool // a read of several keys that goes to a replica
}

// followsReplicaReads reports whether p may join a round outside a cluster. There
// the primary gets its parts in order on one link, and the round ends only at a
// write that a replica might show to an earlier read.
func (r *Router) followsReplicaReads(p *part, sofar *roundSoFar) bool {
	if p.via == viaReplica {
		r.gates[p.slot], sofar.widelyReads = gate{}, sofar.widelyReads || p.multi
		return true
	}
	_, read := r.gates[p.slot]
	unsure := sofar.widelyReads || p.multi || p.loose || p.slot == noSlot
	return !p.write || !read && (len(r.gates) == 0 || !unsure)
}

// plan gives each node's leg the parts that can go now, from first on.
func (r *Router) plan(first int) {
	m := r.env.Topology.Map()
	if clear(r.gates); r.ordered && r.gates == nil {
		r.gates = make(map[int]gate)
	}
	var sofar roundSoFar
	for i := first; i < len(r.parts); i++ {
		p := &r.parts[i]
		if p.state != pending {
			continue
		}
		node := r.nodeFor(m, p)
		switch {
		case !r.ordered:
		case !m.Cluster:
			if !r.followsReplicaReads(p, &sofar) {
				return
			}
		case p.after && i > first && (sofar.slotted || p.slot != noSlot):
			return
		case p.slot != noSlot:
			sofar.slotted = true
			if node = r.pass(m, p, node); node == nil && r.gates[p.slot].closed {
				continue
			}
		}
		if l, err := r.legTo(node); err != nil {
			r.unreachable(m, p, node, err)
		} else {
			p.state, p.sentTo = sent, node
			l.parts = append(l.parts, i)
		}
	}
}

func (r *Router) nodeFor(m *topology.Map, p *part) *upstream.Node {
	if p.node != nil {
		return p.node
	}
	if p.slot == noSlot {
		return r.home(m)
	}
	if shard := m.Shard(p.slot); shard != nil {
		return shard.Primary
	}
	return nil
}

// pass returns the node that p goes to in this round, or nil if its gate is closed.
func (r *Router) pass(m *topology.Map, p *part, node *upstream.Node) *upstream.Node {
	g, seen := r.gates[p.slot]
	if !seen {
		g.node = node
	} else if p.via == viaReplica && g.node != node {
		p.node, p.via = nil, viaMap // the primary may do, and save a round
		node = r.nodeFor(m, p)
	}
	admitted := g.admits(p, node)
	if r.gates[p.slot] = g; !admitted {
		return nil
	}
	return node
}

var errUnserved = errors.New("no node serves its slot")

// legTo returns this round's leg to node.
func (r *Router) legTo(node *upstream.Node) (*leg, error) {
	for _, l := range r.round {
		if l.node == node {
			return l, l.unreachable
		}
	}
	if node == nil {
		return nil, errUnserved
	}
	if err := node.Down(); err != nil {
		return nil, err
	}
	link, err := r.open(node)
	l := r.legs[link]
	if l == nil {
		l = &leg{router: r, node: node, link: link, unreachable: err}
		if r.legs == nil || len(r.legs) >= maxLegs {
			r.legs = make(map[Link]*leg)
		}
		if err == nil {
			r.legs[link] = l
		}
	}
	r.round = append(r.round, l)
	return l, err
}

// unreachable handles a part that was not sent, and so may fail or go elsewhere.
func (r *Router) unreachable(m *topology.Map, p *part, node *upstream.Node, err error) {
	r.env.Topology.Nudge()
	if p.tries++; p.via == viaReplica || p.via == viaMap && p.slot == noSlot && p.tries < len(m.Shards) {
		p.node, p.via = nil, viaMap
		return
	}
	p.state, p.reply = done, unreachableError(m, node, err)
}

func unreachableError(m *topology.Map, node *upstream.Node, err error) []byte {
	if refused, ok := errors.AsType[*upstream.RefusedError](err); ok {
		return redcon.AppendError(nil, refused.Reply)
	}
	switch {
	case node == nil:
		return redcon.AppendError(nil, "CLUSTERDOWN Hash slot not served")
	case m.Cluster:
		return redcon.AppendError(nil, fmt.Sprintf("CLUSTERDOWN heatsink cannot reach a node: %v", err))
	}
	return upstream.UnreachableReply(err)
}
