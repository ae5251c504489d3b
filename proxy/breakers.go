package proxy

import (
	"context"
	"sync"

	"go.uber.org/zap"

	"heatsink/internal/control/events"
	"heatsink/internal/redis/upstream"
)

const outageEvent events.Kind = "outage"

// breakers has one for each primary, while a rule has stale_on_error.
type breakers struct {
	running sync.WaitGroup

	mu     sync.Mutex
	byNode map[*upstream.Node]breaker
}

type breaker struct {
	*upstream.Breaker
	stop context.CancelFunc
}

func (b *breakers) of(node *upstream.Node) *upstream.Breaker {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.byNode[node].Breaker
}

// staleOnError reports whether clients are carried through an outage.
func (s *Server) staleOnError() bool { return s.Rules().ServesStale() && !s.Observing() }

// tendBreakers starts and stops breakers to match the rules and the topology.
func (s *Server) tendBreakers(ctx context.Context) {
	b, m := &s.breakers, s.cfg.Topology.Map()
	b.mu.Lock()
	defer b.mu.Unlock()
	wanted := m != nil && ctx.Err() == nil && s.staleOnError()
	for node, old := range b.byNode {
		if !wanted || node.Retired() {
			old.stop()
			delete(b.byNode, node)
		}
	}
	if !wanted {
		return
	}
	for _, shard := range m.Shards {
		if node := shard.Primary; b.byNode[node].Breaker == nil && !node.Retired() {
			ctx, stop := context.WithCancel(ctx)
			next := breaker{upstream.NewBreaker(node), stop}
			b.byNode[node] = next
			b.running.Go(func() { next.Run(ctx, func(cause error) { s.noteOutage(ctx, node, cause) }) })
		}
	}
}

// noteOutage tells of a breaker that has opened or closed. ctx is the breaker's: one that is
// stopped closes too, whether or not its node answers.
func (s *Server) noteOutage(ctx context.Context, node *upstream.Node, cause error) {
	if cause != nil {
		s.counts.outages.Add(1)
		s.cfg.Log.Warn("a node does not answer; serving stale replies", zap.String("node", node.Address), zap.Error(cause))
		s.cfg.Events.Note(outageEvent, node.Address+" does not answer")
		return
	}
	if ctx.Err() == nil {
		s.cfg.Log.Info("a node's outage is over", zap.String("node", node.Address))
		s.cfg.Events.Note(outageEvent, "over for "+node.Address)
	} else {
		s.cfg.Log.Info("no longer serving stale replies for a node", zap.String("node", node.Address))
		s.cfg.Events.Note(outageEvent, "no longer serving stale replies for "+node.Address)
	}
}
