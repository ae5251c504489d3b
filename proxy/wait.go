package proxy

import (
	"bytes"
	"strings"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

// WAIT and WAITAOF count only the writes of their own connection. See backend.Fence.

const (
	fenceName  = "heatsink:fence"
	absentKey  = "heatsink:absent"
	cannotWait = "ERR heatsink cannot wait for this client's earlier writes, because "
	// queuedWaitMillis is how long replicas get to confirm a fence for a WAIT inside MULTI.
	queuedWaitMillis = "100"
)

// mustWriteDedicated reports whether r is a write that should not need a fence: its client
// uses WAIT, or could make none.
func (c *client) mustWriteDedicated(r *request) bool {
	if !r.spec.Flags.Has(command.Write) || !c.login.waits && !c.login.scope.CannotFence.Load() {
		return false
	}
	c.login.pinned = c.server.cfg.Pool
	return true
}

// prepareWait makes WAIT or WAITAOF cover all the client's writes, and reports whether it has been answered.
func (c *client) prepareWait(r *request) (handled bool, err error) {
	c.login.waits = true
	need, argc, zero := backend.FenceReplicas, 3, ":0\r\n"
	if r.spec.Effect == command.WaitAOF {
		need, argc, zero = backend.FenceAll, 4, "*2\r\n:0\r\n:0\r\n"
	}
	if r.Argc != argc || r.Partial {
		return false, nil
	}
	c.awaitAll()
	if c.features.wrote {
		for _, node := range backend.Primaries(c.server.cfg.Topology.Map()) {
			c.backend.NoteWrite(node, backend.FenceAll)
		}
		c.features.wrote = false
	}
	switch unfenced := c.node != nil && c.backend.Unfenced(c.node)&need != 0; {
	case c.cluster != nil:
		return c.waitOnCluster(r, need)
	case !unfenced:
	case c.session.Raw && need == backend.FenceReplicas: // zero is never a false count
		r.Command = resp.NewCommand("EXISTS", absentKey)
	case c.session.Raw:
		r.Command = resp.NewCommand("SMISMEMBER", absentKey, "local", "replicas")
	case c.txn.open:
		r.note.patch = &patch{limit: c.countApart(r, need, []byte(zero))}
	default:
		refusal := c.fence(c.node, need, fenceName)
		if refusal != nil {
			r.note.onlyIfOK = true
			r.note.replacement = redcon.AppendError(nil, cannotWait+"Redis refused a write to "+fenceName+". Allow that, or reconnect")
		}
		if c.login.scope != nil && (resp.HasPrefix(refusal, "-NOPERM") || resp.HasPrefix(refusal, "-ERR unknown command")) {
			c.login.scope.CannotFence.Store(true)
		}
	}
	return false, nil
}

// fences returns the ways to make one, the best first. A message reaches replicas and leaves
// no trace, but does not reach the AOF, and is not replicated in a cluster.
func (c *client) fences(need backend.Fence, key string) [][][]string {
	write := [][]string{{"SET", key, "", "PX", "1"}, {"DEL", key}}
	if need == backend.FenceReplicas && c.cluster == nil {
		return [][][]string{{{"PUBLISH", key, ""}}, write}
	}
	return [][][]string{write}
}

// fence returns Redis's error, if it makes none.
func (c *client) fence(node *upstream.Node, need backend.Fence, key string) (refusal []byte) {
	for _, commands := range c.fences(need, key) {
		var calls []*backend.Call
		for _, args := range commands {
			calls = append(calls, c.backend.CallAt(node, resp.AppendCommand(nil, args...)))
		}
		if c.backend.Do(0, calls...) != nil {
			c.Lost()
			return upstream.UnreachableReply(backend.ErrUnknown)
		}
		if refusal = calls[0].Reply; !resp.IsError(refusal) {
			if len(calls) > 1 {
				need = backend.FenceAll
			}
			c.backend.Fenced(node, need)
			return nil
		}
	}
	return refusal
}

// countApart returns how many have the client's writes by now. A transaction has no place for
// a fence, so another connection makes one, and its count is the limit of the transaction's own.
func (c *client) countApart(r *request, need backend.Fence, zero []byte) (count []byte) {
	wait := resp.Words(r.Args)
	if wait[len(wait)-1] = queuedWaitMillis; need == backend.FenceReplicas && wait[1] == "0" {
		wait[1] = "1"
	}
	id := c.session.Scope
	c.unlocked(func() {
		for _, commands := range c.fences(need, fenceName) {
			replies := c.server.backend.AskApart(id, append(commands, wait)...)
			if len(replies) > len(commands) && !resp.IsError(replies[0]) && !resp.IsError(replies[len(commands)]) {
				count = replies[len(commands)]
				return
			}
		}
		count = zero
	})
	return count
}

// waitOnCluster asks each node that the client has written to, and answers the least count.
func (c *client) waitOnCluster(r *request, need backend.Fence) (handled bool, err error) {
	m, nodes := c.server.cfg.Topology.Map(), c.backend.Written()
	for _, node := range nodes {
		tag, isPrimary := m.TagOn(node)
		if !isPrimary {
			c.backend.ForgetWrites(node)
			return true, c.answer(r, redcon.AppendError(nil, cannotWait+"their node is no longer a primary"))
		}
		if key := fenceName + ":{" + tag + "}"; c.backend.Unfenced(node)&need != 0 {
			refusal := c.fence(node, need, key)
			if refusal != nil && !strings.HasPrefix(string(refusal), "-NOAUTH") && !upstream.IsOutage(refusal) {
				refusal = redcon.AppendError(nil, cannotWait+"Redis refused a write to "+key)
			}
			if refusal != nil {
				return true, c.answer(r, refusal)
			}
		}
	}
	if len(nodes) == 0 {
		return false, nil
	}
	c.batch.tally.own++
	s := c.expect(r)
	if counts, err := c.backend.AskEach(nodes, bytes.Clone(r.Raw)); err != nil {
		s.Fail(err)
	} else {
		s.fill(resp.Least(counts))
	}
	return true, nil
}
