package app

import (
	"maps"
	"slices"
	"sync/atomic"

	"heatsink/internal/config"
	"heatsink/internal/control/state"
	"heatsink/internal/redis/topology"
)

// knownRedis keeps for the next start what Redis may not be there to say: the nodes of the
// upstream's cluster and the fleet's, and whether it needs a login. It belongs to the keeper.
type knownRedis struct {
	needsLogin atomic.Bool // any goroutine may use it

	saved    state.Redis
	followed map[string]*topology.Topology // by the address in the settings
}

// follow returns the Topology of a Redis, which starts from what was last known of it.
func (a *App) follow(redis config.Upstream, cfg topology.Config) *topology.Topology {
	if a.keeper == nil {
		return topology.New(cfg)
	}
	known := &a.keeper.redis
	cfg.Remembered = known.saved.Nodes[redis.String()]
	known.followed[redis.String()] = topology.New(cfg)
	return known.followed[redis.String()]
}

// save writes the file if anything has changed.
func (n *knownRedis) save(dir state.Dir) error {
	known := state.Redis{Nodes: map[string][]string{}, NeedsLogin: n.needsLogin.Load()}
	for address, t := range n.followed {
		if members := t.Remember(); len(members) > 0 {
			known.Nodes[address] = members
		}
	}
	if known.NeedsLogin == n.saved.NeedsLogin && maps.EqualFunc(known.Nodes, n.saved.Nodes, slices.Equal) {
		return nil
	}
	err := dir.SaveRedis(known)
	if err == nil {
		n.saved = known
	}
	return err
}
