package topology

import (
	"context"
	"time"

	"go.uber.org/zap"
)

// checkPrimaries marks as down the primaries that do not answer. One that hangs
// still takes connections, and without a replica it stays in the Map, so clients
// of every slot would wait for it. A primary that is only slow must keep its
// commands, so none is asked unless the cluster itself suspects one.
func (t *Topology) checkPrimaries(ctx context.Context, suspects bool) {
	if suspects {
		if time.Since(t.checkedAt) < pollInterval {
			return // an outage brings many nudges, and this asks every primary
		}
		t.checkedAt = time.Now()
	}
	var probes []probe
	t.mu.Lock()
	for address, m := range t.members {
		if suspects && m.slots > 0 {
			probes = append(probes, probe{member: m, address: address})
		} else {
			m.node.SetDown(false)
		}
	}
	t.mu.Unlock()

	t.runProbes(ctx, probes)
	if ctx.Err() != nil {
		return
	}
	for _, p := range probes {
		if down := !p.answered && !p.refused; p.member.node.SetDown(down) && down {
			t.config.Log.Warn("a primary does not answer; its slots fail until it does or is replaced", zap.String("node", p.address))
			t.Nudge() // a replica may have taken over during the wait
		}
	}
}
