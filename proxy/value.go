package proxy

import (
	"heatsink/internal/command"
	"heatsink/internal/upstream"
)

func (k *call) CachedValue() []byte {
	c := k.client
	if !k.shared {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resolveLater()
	if c.path == lanePath && c.outstandingOn(&c.request) {
		c.awaitLane()
	}
	name, key := c.request.names[0].Name, c.request.keys[0]
	policy := *key.policy
	policy.Cache, policy.Invalidate, key.policy, key.written = true, true, &policy, false
	// The spelling keeps it apart from clients' own GET, which may outlast writes.
	get := parse(upstream.AppendCommand(nil, "gEt", string(name)))
	hit := c.cached(&request{Command: get.Command, spec: get.Spec, names: []command.Key{{Name: name}}, keys: []requestKey{key}})
	if hit == nil {
		return nil
	}
	hit.Served()
	return hit.Reply()
}
