package topology

import (
	"context"
	"errors"
	"sync"
	"time"
)

// Retiring a node costs its clients their connections, and one member's view is
// not reason enough: it may be behind, and it leaves out primaries that have no
// slots. So in a cluster the node itself is asked first.

// strayPatience is how long a stray may be silent, if it has shown that it is
// alive outside the Map. Importing a large key can stall it for seconds.
const strayPatience = 15 * time.Second

// A probe is a question to a member about itself, and the answer.
type probe struct {
	member  *member
	address string

	answered bool
	refused  bool // it is alive, but would not say
	replica  bool
	alone    bool // it knows no other node, so it has been reset
}

func (t *Topology) runProbes(ctx context.Context, probes []probe) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var asking sync.WaitGroup
	for i := range probes {
		p := &probes[i]
		asking.Go(func() {
			replies, err := t.askNode(ctx, p.address, hello(), clusterInfo())
			if _, p.refused = errors.AsType[refusal](err); err == nil {
				p.answered, p.replica = true, parseGreeting(replies[0]).replica
				p.alone = infoField(replies[1], "cluster_known_nodes") == "1"
			}
		})
	}
	asking.Wait()
}

// wronglyDemoted returns a primary that l calls a replica though it says itself
// that it is not, or "". Such a layout is from before a promotion.
func (t *Topology) wronglyDemoted(ctx context.Context, l layout) string {
	var probes []probe
	seen := map[string]bool{}
	t.mu.Lock()
	for _, s := range l.spans {
		for _, address := range s.replicas {
			if m := t.members[address]; m != nil && m.primary && !seen[address] {
				seen[address] = true
				probes = append(probes, probe{member: m, address: address})
			}
		}
	}
	t.mu.Unlock()

	t.runProbes(ctx, probes)
	for _, p := range probes {
		if p.answered && !p.replica && !p.alone {
			return p.address
		}
	}
	return ""
}

// checkStrays asks the members that are not in the Map, and retires those that
// are dead, demoted or reset. The rest are asked again at the next look.
func (t *Topology) checkStrays(ctx context.Context) {
	var probes []probe
	t.mu.Lock()
	askedAt := time.Now()
	for address, m := range t.members {
		if !m.mapped {
			probes = append(probes, probe{member: m, address: address})
		}
	}
	t.mu.Unlock()

	t.runProbes(ctx, probes)
	if ctx.Err() != nil {
		return
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range probes {
		m := p.member
		if m.mapped || m.namedAt.After(askedAt) {
			continue // a redirect has led to it meanwhile
		}
		if p.answered {
			m.heardAt = askedAt
		}
		silent := time.Since(m.heardAt) > strayPatience
		if silent || p.alone || p.replica && m.primary {
			delete(t.members, p.address)
			m.node.Retire()
		}
	}
}
