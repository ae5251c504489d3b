package proxy

import (
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

// fence is a set of the places that WAIT and WAITAOF count writes in.
//
// Both wait for the last write of their own connection, and know nothing of what
// the client wrote on a lane. A fence is a later write on the own connection:
// whatever has that has the earlier ones too.
type fence uint8

const (
	fenceReplicas fence = 1 << iota
	fenceAOF
	fenceAll = fenceReplicas | fenceAOF
)

const (
	fenceName     = "heatsink:fence"
	absentKey     = "heatsink:absent"
	unfencedError = "ERR heatsink cannot wait for this client's earlier writes, because Redis refused a write to " +
		fenceName + ". Allow that, or reconnect"
)

// prepareWait makes WAIT or WAITAOF cover the client's writes on lanes, and
// returns what to send. Later writes take the own connection, and need no fence.
func (c *client) prepareWait(r *request, n *note) []byte {
	c.writesOwn = true
	need, argc := fenceReplicas, 3
	if r.effect == command.WaitAOF {
		need, argc = fenceAll, 4
	}
	if c.seam.wrote {
		c.writes.Everywhere(c.server.cfg.Topology.Map())
		c.seam.wrote = false
	}
	// A cluster.Session fences each node by itself.
	if c.node == nil || c.unfenced&need == 0 || r.Argc != argc || r.Partial {
		return r.Raw
	}
	if c.multiSent || c.session.raw {
		// There is no place for a fence. Zero is never a false count, and a WAIT
		// inside MULTI, which does not wait, can always give it.
		if need == fenceReplicas {
			return upstream.AppendCommand(nil, "EXISTS", absentKey)
		}
		return upstream.AppendCommand(nil, "SMISMEMBER", absentKey, "local", "replicas")
	}

	// A message reaches replicas and leaves no trace, but does not reach the AOF.
	if need == fenceReplicas && c.awaitOwn() && accepted(c.ask("PUBLISH", fenceName, "")) {
		c.unfenced &^= fenceReplicas
		return r.Raw
	}
	n.fence = c.stagePrivate("SET", fenceName, "", "PX", "1")
	c.stagePrivate("DEL", fenceName)
	return r.Raw
}

// mustWriteOwn reports whether r is a write that a WAIT could not cover on a lane.
func (c *client) mustWriteOwn(r *request) bool {
	return r.spec.Flags.Has(command.Write) && (c.writesOwn || c.scope.writesOwn.Load())
}

// fenceHeld is asked when the WAIT behind a fence is answered.
func (c *client) fenceHeld(write *note) bool {
	if accepted(write.reply) {
		c.unfenced = 0
	} else if c.scope != nil {
		c.scope.writesOwn.Store(true)
	}
	return c.unfenced == 0
}

func accepted(reply []byte) bool { return reply != nil && !resp.IsError(reply) }
