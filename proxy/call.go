package proxy

import (
	"slices"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/feature"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/script"
	"heatsink/localcache"
)

// call is the *feature.Call for the client's current request. Features use it
// without the client's mutex.
type call struct {
	feature.Call
	client *client
	keys   []feature.Key
	shared bool // the command may use the scope

	at    time.Duration // when it came up
	place uint64        // how many commands of its batch came before it
	turn  int           // how many features have let it pass

	looked  bool
	hit     *localcache.Entry
	reply   []byte
	pending feature.Pending
	inserts [][]string
}

func (k *call) continuesRun() bool {
	r, last := &k.client.request, &k.client.seam.run
	return last.spec == r.spec && len(r.keys) == 1 && last.key == r.keys[0].hash &&
		last.next == k.place && k.at-last.started < feature.RunTime
}

// Identity uses the last credentials that Redis accepted on the own connection.
func (k *call) Identity(db int) script.Transactor {
	c := k.client
	if k.shared {
		return c.scope
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	id := c.session.scope
	id.DB = db
	return c.server.Runner(id)
}

func (k *call) Delegate(inOrder func(feature.Pending) bool) script.Transactor {
	c, r := k.client, &k.client.request
	c.mu.Lock()
	defer c.mu.Unlock()
	if !k.shared || slices.ContainsFunc(c.seam.later, func(a *answer) bool { return !inOrder(a.pending) }) {
		c.resolveLater()
	}
	c.awaitLane()
	switch {
	case k.shared && c.path == lanePath, k.shared && c.slots.Len() == 0:
		return c.scope
	case k.Partial || r.spec.Flags.Has(command.Own) || c.multiSent || c.slots.Len() > 0 || !c.session.runsAsItsScope():
		return nil
	case c.scope != nil && c.scope.writesOwn.Load():
		return nil
	}
	return c.server.Runner(c.session.scope)
}

func (k *call) replica() script.Runner {
	c := k.client
	if !k.shared {
		return nil
	}
	node := c.replicaFor(&c.request)
	if node == nil {
		return nil
	}
	c.replicaTurn++
	return replicaRunner{c.scope, node}
}

func (k *call) Cached() []byte {
	if c := k.client; k.shared && !k.looked {
		c.mu.Lock()
		c.resolveOthersOn(&c.request) // a write among them may not have ended the reply yet
		k.hit, k.looked = c.cached(&c.request), true
		c.mu.Unlock()
	}
	if k.hit == nil {
		return nil
	}
	return k.hit.Reply()
}

func (k *call) Await() {
	c, r := k.client, &k.client.request
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resolveOthersOn(r)
	c.awaitLaneOn(r)
}

// awaitLaneOn waits for the lane if a command there may use r's keys.
func (c *client) awaitLaneOn(r *request) {
	if c.path == lanePath && c.outstandingOn(r) {
		c.awaitLane()
	}
}

// outstandingOn reports whether a command that may use r's keys is not answered yet.
func (c *client) outstandingOn(r *request) bool {
	for i := range c.uses.Len() {
		if r.hasKey(c.uses.At(i).hash) {
			return true
		}
	}
	for i := range c.hitKeys.Len() {
		if r.hasKey(c.hitKeys.At(i).hash) {
			return true
		}
	}
	return c.unsure > 0
}

func (k *call) AwaitAll() {
	c := k.client
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resolveLater()
	c.send()
	c.flush()
	c.now = clock.Now()
}
