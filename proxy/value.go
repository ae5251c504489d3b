package proxy

import (
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/upstream"
)

func (k *call) CachedValue() []byte {
	c := k.client
	if !k.shared {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resolveLater()
	c.awaitLaneOn(&c.request)
	name, key := c.request.names[0].Name, c.request.keys[0]
	key.policy, key.written = &rules.Policy{Cache: true, Invalidate: true, MaxAge: key.policy.MaxAge}, false
	// The spelling keeps it apart from clients' own GET, which may outlast writes.
	get := parse(upstream.AppendCommand(nil, "gEt", string(name)))
	r := &request{Command: get.Command, spec: get.Spec, names: []command.Key{{Name: name}}, keys: []requestKey{key}}
	if !c.cacheable(r) {
		return nil
	}
	// Unlike cached, it fills although each read follows a hand-over: those may be the very commands that a hit would answer.
	hit := c.lookUp(r.Raw, r, 0)
	if hit == nil || r.needsBarrier && !c.awaitBarriers(r, hit) {
		return nil
	}
	hit.Consulted()
	return hit.Reply()
}
