package topology

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/clock"
	"heatsink/internal/redis/upstream"
)

// A replica's lag is measured by offsets, since Redis's own figures count whole seconds
// since a sign of life. If the primary was asked at time T and had written N bytes, then a
// replica that has applied N has all that was written before T. That holds however idle
// or busy the primary is, and needs no clock but the sidecar's.

const (
	// Each node is asked five times in the shortest max_age, within these bounds.
	lagChecks                         = 5
	leastLagInterval, mostLagInterval = 10 * time.Millisecond, 250 * time.Millisecond
	// maxMarks bounds a primary's marks. A replica that is behind the oldest is not caught up.
	maxMarks = 256
)

// A mark is a place in a stream of replication, and when it was asked for.
type mark struct {
	stream string // new whenever the offsets start again; "" for no place
	offset int64
	at     time.Duration
}

// gauge is what is known of one node's replication.
type gauge struct {
	asking  bool
	warned  bool
	written []mark // as a primary, oldest first
	applied mark   // as a replica
}

// lagWatch keeps each replica's CaughtUpAt. No node's answer waits for another's.
type lagWatch struct {
	t      *Topology
	links  *links
	asking sync.WaitGroup

	mu     sync.Mutex
	gauges map[*upstream.Node]*gauge // of the shards that have replicas
}

// SetReplicaAge gives the least max_age of the keys that are read from replicas. With
// 0 there are none, and no lag is measured. It never waits.
func (t *Topology) SetReplicaAge(age time.Duration) { t.replicaAge.Store(int64(age)) }

func (t *Topology) watchLag(ctx context.Context) {
	w := &lagWatch{t: t, links: newLinks(t)}
	defer w.links.CloseIdle()
	defer w.asking.Wait()
	tidy := time.Tick(pollInterval)
	for interval := time.Duration(0); clock.Sleep(ctx, interval); {
		var shards []*Shard
		interval = mostLagInterval
		if age, m := time.Duration(t.replicaAge.Load()), t.Map(); age > 0 && m != nil {
			shards, interval = m.Shards, min(max(age/lagChecks, leastLagInterval), mostLagInterval)
		}
		w.askAll(ctx, shards)
		select {
		case <-tidy:
			w.links.CloseUnused()
		default:
		}
	}
}

func (w *lagWatch) askAll(ctx context.Context, shards []*Shard) {
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.gauges
	w.gauges = make(map[*upstream.Node]*gauge, len(before))
	for _, shard := range shards {
		if len(shard.Replicas) == 0 {
			continue
		}
		for _, node := range append([]*upstream.Node{shard.Primary}, shard.Replicas...) {
			g := before[node]
			if g == nil {
				g = new(gauge)
			}
			if w.gauges[node] = g; !g.asking {
				g.asking = true
				w.asking.Go(func() { w.ask(ctx, shard, node, g) })
			}
		}
	}
}

func (w *lagWatch) ask(ctx context.Context, shard *Shard, node *upstream.Node, g *gauge) {
	bounded, cancel := w.t.bound(ctx)
	defer cancel()
	var info any
	at := clock.Now()
	replies, err := w.links.ask(bounded, w.t.endpointOf(node.Address), w.t.config.Credentials, []any{"INFO", "replication"})
	if err == nil {
		info = replies[0]
	}
	if refused, ok := errors.AsType[refusal](err); ok && refused.lasting() && !g.warned {
		g.warned = true
		w.t.config.Log.Warn("cannot learn how far a replica is behind, so its reads go to the primary", zap.String("node", node.Address), zap.Error(err))
	}
	w.note(shard, node, g, info, at)
	if err != nil { // each try takes a new connection
		clock.Sleep(ctx, mostLagInterval)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	g.asking = false
}

// note takes a node's INFO, which is nil if it gave none.
func (w *lagWatch) note(shard *Shard, node *upstream.Node, g *gauge, info any, at time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if node == shard.Primary {
		if m := markOf(info, "master_repl_offset", at); m.stream != "" {
			g.written = append(g.written[max(len(g.written)+1-maxMarks, 0):], m)
		}
	} else if g.applied = (mark{}); infoField(info, "master_link_status") == "up" {
		g.applied = markOf(info, "slave_repl_offset", at) // slave_read_repl_offset counts what it has yet to run
	}
	primary := w.gauges[shard.Primary]
	for _, replica := range shard.Replicas {
		if r := w.gauges[replica]; primary != nil && r != nil {
			replica.SetCaughtUpAt(r.applied.caughtUpAt(primary.written))
		}
	}
}

func markOf(info any, field string, at time.Duration) mark {
	offset, err := strconv.ParseInt(infoField(info, field), 10, 64)
	if err != nil {
		return mark{}
	}
	return mark{stream: infoField(info, "master_replid"), offset: offset, at: at}
}

// caughtUpAt returns the time of the latest of a primary's marks that m has reached, or 0.
func (m mark) caughtUpAt(written []mark) time.Duration {
	for _, w := range slices.Backward(written) {
		if w.stream != m.stream {
			break
		}
		if w.offset <= m.offset {
			return w.at
		}
	}
	return 0
}
