package keeper

import (
	"maps"
	"slices"
	"sync/atomic"

	"heatsink/internal/control/state"
	"heatsink/internal/redis/topology"
)

// knownRedis keeps for the next start what Redis may not be there to say: the nodes of the
// upstream's cluster and the fleet's, and whether it needs a login. It belongs to Run.
type knownRedis struct {
	needsLogin atomic.Bool // any goroutine may use it

	saved    state.Redis
	followed map[string]*topology.Topology // by the address in the settings
}

// Follow returns the Topology of the Redis with that address in the settings, which
// starts from what was last known of it.
func (k *Keeper) Follow(address string, cfg topology.Config) *topology.Topology {
	cfg.Remembered = k.redis.saved.Nodes[address]
	k.redis.followed[address] = topology.New(cfg)
	return k.redis.followed[address]
}

// NeedsLogin reports whether Redis was last known to need a login.
func (k *Keeper) NeedsLogin() bool { return k.redis.needsLogin.Load() }

// SetNeedsLogin changes that.
func (k *Keeper) SetNeedsLogin(needs bool) { k.redis.needsLogin.Store(needs) }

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
