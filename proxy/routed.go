package proxy

import (
	"slices"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/cluster"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
)

// On a cluster, or with reads from replicas, one batch can need several lanes. It
// is then carried by a cluster.Router, on the goroutine that reads commands.

func isPrimary(m *topology.Map, node *upstream.Node) bool {
	return slices.ContainsFunc(m.Shards, func(shard *topology.Shard) bool { return shard.Primary == node })
}

// isReplica is not the opposite of isPrimary: a node that imports its first slot is neither.
func isReplica(m *topology.Map, node *upstream.Node) bool {
	return slices.ContainsFunc(m.Shards, func(shard *topology.Shard) bool { return slices.Contains(shard.Replicas, node) })
}

// branchOf returns the scope's branch on the primary that has key, or nil.
func (c *client) branchOf(key []byte) *branch {
	if c.node != nil {
		return c.branch
	}
	if node := c.primaryOf(key); node != nil {
		return c.scope.on(node)
	}
	return nil
}

func (c *client) primaryOf(key []byte) *upstream.Node {
	if shard := c.server.cfg.Topology.Map().Shard(topology.Slot(key)); shard != nil {
		return shard.Primary
	}
	return nil
}

func (c *client) laneIsReady(b *branch) bool { return b != nil && ready(b.lane(c.now)) }

// mayRoute reports whether all the lanes that a command needs are ready.
func (c *client) mayRoute(r *request) bool {
	if c.node != nil {
		return c.laneIsReady(c.branch)
	}
	if cluster.NeedsSession(r.spec) {
		return false
	}
	if len(r.names) == 0 {
		home := cluster.Home(c.server.cfg.Topology.Map())
		return home != nil && c.laneIsReady(c.scope.on(home))
	}
	return !slices.ContainsFunc(r.names, func(key command.Key) bool { return !c.laneIsReady(c.branchOf(key.Name)) })
}

func (c *client) route(r *request) {
	if c.router == nil {
		c.router = cluster.NewRouter(&c.server.cluster, c.scope.linkTo, &c.writes)
	}
	c.router.Add(cluster.Command{Command: r.Command, Spec: r.spec, Keys: r.names, Replica: c.replicaFor(r)})
}

// replicaFor returns the next replica for a read whose rules allow one. It must have all
// that was written up to max_age ago, and have shown that since its lane was opened:
// before, it may have been another process.
func (c *client) replicaFor(r *request) *upstream.Node {
	if !c.rules.ReadsReplicas() || !r.spec.Flags.Has(command.Repeatable) || len(r.keys) == 0 || c.server.Observing() ||
		slices.ContainsFunc(r.keys, func(key requestKey) bool { return !key.policy.ReadFromReplica }) {
		return nil
	}
	shard := c.server.cfg.Topology.Map().Shard(topology.Slot(r.names[0].Name))
	if shard == nil {
		return nil
	}
	oldest := c.now - r.maxAge()
	for i := range shard.Replicas {
		node := shard.Replicas[(c.replicaTurn+i)%len(shard.Replicas)]
		if lane := c.scope.on(node).lane(c.now); ready(lane) && node.CaughtUpAt() > max(oldest, lane.OpenedAt) {
			c.server.counts.replicaReads.Add(1)
			return node
		}
	}
	return nil
}

// replicaAge returns the least max_age of the rules that read from replicas, or 0.
func replicaAge(set *rules.Set) (least time.Duration) {
	set.Any(func(p *rules.Policy) bool {
		if p.ReadFromReplica && (least == 0 || p.MaxAge < least) {
			least = p.MaxAge
		}
		return false
	})
	return least
}

// sendRouted carries out what is staged, and returns when it is answered.
func (c *client) sendRouted() {
	if c.router == nil || c.router.Len() == 0 {
		return
	}
	c.router.MayMerge(c.hot)
	c.clearHot()
	c.replicaTurn = int(c.server.replicaTurn.Add(1) % (1 << 30))
	c.runRouter(func(reply []byte) { upstream.Deliver(c, reply) })

	late := c.late
	c.late = nil
	for _, read := range late {
		c.router.Add(parse(read.hit.Request()))
	}
	c.runRouter(func(reply []byte) {
		upstream.Deliver(late[0], reply)
		late = late[1:]
	})
}

func (c *client) runRouter(deliver func(reply []byte)) {
	if c.router.Len() == 0 {
		return
	}
	if c.phase == severed || c.phase == ended && c.lateReads == 0 {
		c.router.Discard()
		return
	}
	c.onLane += c.router.Len()
	c.mu.Unlock()
	err := c.router.Run(c.now, deliver)
	c.mu.Lock()
	if c.now = clock.Now(); err != nil {
		c.sever()
	}
}
