package proxy

import (
	"slices"
	"time"

	"heatsink/internal/config/rules"
	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/upstream"
)

// replicaFor returns the next replica for a read whose rules allow one, or nil. It must have
// all that was written up to max_age ago. The reads of one batch take the same.
func (c *client) replicaFor(r *request) *upstream.Node {
	if !r.spec.Flags.Has(command.Repeatable) || !backend.Repeatable(r.spec) || len(r.keys) == 0 || c.server.Observing() ||
		slices.ContainsFunc(r.keys, func(key keyUse) bool { return !key.policy.ReadFromReplica }) {
		return nil
	}
	return c.login.scope.ReplicaFor(r.names[0].Name, c.batch.now-r.maxAge(), int((c.id+c.batch.number)%(1<<30)))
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
