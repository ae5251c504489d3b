package proxy

import (
	"slices"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/command"
	"heatsink/internal/resp"
	"heatsink/internal/rules"
	"heatsink/internal/upstream"
	"heatsink/localcache"
)

// call is the rules.Call for the client's current request. Features use it
// without the client's mutex.
type call struct {
	client *client
	keys   []rules.Key
	shared bool // the command may use the scope

	at    time.Duration // when it came up
	place uint64        // how many commands of its batch came before it
	turn  int           // how many features have let it pass

	looked  bool
	hit     *localcache.Entry
	reply   []byte
	pending rules.Pending
	inserts [][]string
}

func (k *call) Spec() *command.Spec { return k.client.request.spec }
func (k *call) Args() [][]byte      { return k.client.request.Args }
func (k *call) Keys() []rules.Key   { return k.keys }
func (k *call) Client() uint64      { return k.client.id }
func (k *call) Batch() uint64       { return k.client.seam.held.batch }
func (k *call) RESP3() bool         { return k.shared && k.client.scope.id.RESP3 }

func (k *call) Partial() bool {
	return k.client.request.Partial || len(k.client.request.Raw) > resp.WholeCommand
}

func (k *call) Queued() bool {
	return k.client.multiSent && k.client.request.effect != command.Exec
}

func (k *call) Watching() bool {
	k.client.mu.Lock()
	defer k.client.mu.Unlock()
	return k.client.session.watching
}

func (k *call) Repeats() bool { return k.continuesRun() && k.turn < k.client.seam.run.passed }

func (k *call) continuesRun() bool {
	r, last := &k.client.request, &k.client.seam.run
	return last.spec == r.spec && len(r.keys) == 1 && last.key == r.keys[0].hash &&
		last.next == k.place && k.at-last.started < rules.RunTime
}

func (k *call) Runner() rules.Transactor {
	if !k.shared {
		return nil
	}
	return k.client.scope
}

// Identity uses the last credentials that Redis accepted on the own connection.
func (k *call) Identity(db int) rules.Transactor {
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

func (k *call) Delegate(inOrder func(rules.Pending) bool) rules.Transactor {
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
	case k.Partial() || r.spec.Flags.Has(command.Own) || c.multiSent || c.slots.Len() > 0 || !c.session.runsAsItsScope():
		return nil
	case c.scope != nil && c.scope.writesOwn.Load():
		return nil
	}
	return c.server.Runner(c.session.scope)
}

func (k *call) Replica() rules.Runner {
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

func (k *call) AwaitLane() bool {
	c, r := k.client, &k.client.request
	if !k.shared {
		return false
	}
	for i, name := range r.names {
		b := c.branchOf(name.Name)
		if b == nil || c.server.bulky.has(r.keys[i].hash) {
			return false
		}
		if _, err := b.awaitLane(); err != nil {
			return false
		}
	}
	return true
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

func (k *call) AwaitLater() {
	if c := k.client; len(c.seam.later) > 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.resolveLater()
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

func (k *call) Flush() {
	c := k.client
	c.mu.Lock()
	defer c.mu.Unlock()
	c.send()
	c.flush()
	c.now = clock.Now()
}

func (k *call) Rewrite(args ...string) {
	if r := &k.client.request; !k.Partial() {
		cmd := parse(upstream.AppendCommand(nil, args...))
		cmd.AfterEmpty = r.AfterEmpty
		r.Command, r.spec, k.looked, k.hit = cmd.Command, cmd.Spec, false, nil
	}
}

func (k *call) Answer(reply []byte)         { k.reply = reply }
func (k *call) Later(pending rules.Pending) { k.pending = pending }

func (k *call) After(f func()) {
	r := &k.client.request
	r.after = append(r.after, f)
}
