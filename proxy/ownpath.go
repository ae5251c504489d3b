package proxy

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

const (
	// maxPending bounds the commands and keys that a client has outstanding on
	// its own connection. At the limit, its next command waits.
	maxPending = 1 << 19
	// askTime is how long a command waits for the sidecar's own question.
	askTime = time.Second

	errTooManyPending = resp.ProtocolError("too many commands behind a blocked one")
)

// forward sends a command on the own connection.
func (c *client) forward(r *request) error {
	if r.effect == command.Steer { // in the words of a Redis that lacks it, which clients expect
		return c.refuseOnOwn(r, redcon.AppendError(nil, "ERR unknown subcommand '"+string(r.Args[1])+"'. Try CLIENT HELP."))
	}
	if c.seam.inserted > 0 && (unpairsInTransaction(r.effect) || r.effect == command.Reply) {
		return c.refuseOnOwn(r, redcon.AppendError(nil, unpairedError))
	}
	if c.seam.closers != nil && (r.effect == command.Select || r.effect == command.Exec) {
		c.insert(slices.Collect(maps.Values(c.seam.closers))...)
		c.seam.closers = nil
	}
	c.resolveLater()
	c.awaitLane()
	if err := c.awaitRoom(); err != nil {
		return err
	}
	if err := c.limitUnadmitted(r); err != nil {
		return err
	}
	if err := c.lendLogin(r); err != nil {
		return err
	}
	c.askBefore(r)
	raw, n := r.Raw, (*note)(nil)
	if r.effect != command.None || r.AfterEmpty || r.replacement != nil || r.unadmitted || upstream.IsSetting(r.spec.Name) {
		n = newNote(r)
		raw = c.prepare(r, n)
		c.seam.unpaired = c.seam.unpaired || r.effect == command.Takeover || c.multiSent && unpairsInTransaction(r.effect)
	}
	if c.phase != serving {
		return errEnded
	}
	c.path = ownPath
	c.expect(r, n)
	c.tally.own++
	c.monitoring = r.spec.Name == "monitor"
	c.mayBlock = c.mayBlock || r.blocks() || r.effect == command.Takeover
	if c.session.raw {
		c.abandonSlots()
	}
	if len(raw) <= keptStaged && !r.Partial {
		c.stage(raw)
		return nil
	}
	c.sendOnOwn()
	c.writeOwn(raw)
	if r.Partial {
		return c.forwardRest()
	}
	return nil
}

// blocks reports whether r's reply may be long in coming. That of a stand-in never is.
func (r *request) blocks() bool { return r.spec.Flags.Has(command.Blocking) && r.replacement == nil }

// prepare returns what to send for a command with an effect. It may wait.
func (c *client) prepare(r *request, n *note) []byte {
	switch r.effect {
	case command.Auth, command.Hello:
		// Some servers lose the reply to a failed login that follows another
		// command, so it goes alone if it can, and is not waited for if not.
		if !c.awaitOwn() {
			c.mayBlock = true
		}
		if c.session.access == accessDenied {
			c.session.access = accessUnknown
		}
	case command.Select:
		if next := c.session.scope; next.Apply(command.Select, r.Args) && (!c.multiSent || c.maySelect(next)) {
			c.countedDB, c.selectQueued = next.DB, c.multiSent
		}
	case command.Multi, command.Exec, command.Discard, command.Reset:
		n.selects, n.db = c.selectQueued && r.effect == command.Exec && c.rules.Any((*rules.Policy).UsesOrigin), c.countedDB
		if c.multiSent = r.effect == command.Multi; !c.multiSent {
			c.selectQueued, c.seam.inserted, c.seam.closers = false, 0, nil
		}
	case command.Reply:
		// Redis goes on replying, and the replies are dropped here. So every
		// command still has one, and the end of a write is still known.
		if _, valid := parseReplyMode(r.Args); valid && !r.Partial && !c.session.raw {
			if !c.multiSent {
				return upstream.AppendCommand(nil, "CLIENT", "REPLY", "ON")
			}
			r.effect = command.Takeover
		}
	case command.Wait, command.WaitAOF:
		return c.prepareWait(r, n)
	}
	return r.Raw
}

// maySelect reports whether a queued SELECT will work. If it fails, the rest of the
// transaction runs in the database before, which decides what is loaded and persisted.
func (c *client) maySelect(id upstream.Scope) bool {
	if !c.rules.Any((*rules.Policy).UsesOrigin) {
		return true
	}
	c.mu.Unlock()
	replies, err := c.server.Runner(id).Do([]string{"PING"})
	c.mu.Lock()
	return err != nil || !bytes.Contains(replies[0], []byte("out of range"))
}

// forwardRest streams what remains of a Partial command.
func (c *client) forwardRest() (err error) {
	for last := false; !last && err == nil; {
		c.flush()
		c.mu.Unlock()
		err = c.commands.Fill()
		c.mu.Lock()
		c.noteArrival()
		var piece []byte
		if err == nil {
			piece, last, err = c.commands.Rest()
		}
		if c.writeOwn(piece); err == nil && c.phase != serving {
			err = errEnded
		}
	}
	if err != nil && c.slots.Len() > 0 {
		c.cutShort(err) // Redis drops the half that it has
	}
	return err
}

func (c *client) sendOnOwn() {
	if c.stagedCount > 0 {
		c.writeOwn(c.staged)
		c.staged, c.stagedCount = c.staged[:0], 0
	}
}

// writeOwn waits for Redis to take p, without holding mu. After a failure no
// more commands are taken, but what Redis has said is still passed on.
func (c *client) writeOwn(p []byte) {
	own := c.own
	c.mu.Unlock()
	_, err := own.Write(p)
	c.mu.Lock()
	c.now = clock.Now()
	c.lastOwnWrite = c.now
	switch {
	case c.ownLost:
		if !c.giveUpOwn() {
			c.disconnect()
		}
	case err != nil && !c.outlasting: // or else outlast decides
		c.phase = max(c.phase, draining)
	}
}

// keepOwnAlive keeps Redis's idle timeout from closing the own connection of a
// client that is busy on the other paths. An idle client still times out.
func (c *client) keepOwnAlive() {
	if every := c.server.cfg.Upstream.KeepAlive; every > 0 && c.now-c.lastOwnWrite >= every {
		c.writeOwn([]byte(upstream.KeepAlive))
	}
}

// awaitOwn waits for the replies that the own connection owes, and reports
// whether they are in. It does not wait for a blocked command, during which the
// client's leaving must be seen, or for a client that is not reading, which may
// be waiting to finish its pipeline.
func (c *client) awaitOwn() bool {
	for c.slots.Len() > 0 && c.phase == serving && !c.mayBlock && c.out.size <= congested {
		if c.stagedCount > 0 {
			c.send()
		} else {
			c.wait()
		}
	}
	return c.slots.Len() == 0 && !c.session.raw
}

func (c *client) pending() int { return c.slots.Len() + c.uses.Len() }

// awaitRoom waits until the client is below maxPending. holdBack sees to it
// that the replies come, even if the client reads none.
func (c *client) awaitRoom() error {
	if c.pending() < maxPending {
		return nil
	}
	c.send()
	c.changed.Broadcast()
	for c.pending() >= maxPending && c.phase == serving {
		before := c.pending()
		moved := func() bool { return c.pending() < before || c.phase != serving }
		if !c.waitFor(askTime, moved) && c.mayBlock {
			c.cutShort(errTooManyPending)
			return errTooManyPending
		}
	}
	c.now = clock.Now()
	return nil
}

// stagePrivate stages a command of the sidecar's own on the client's own connection.
func (c *client) stagePrivate(args ...string) *note {
	n := &note{private: true}
	c.path = ownPath
	c.slots.Push(slot{note: n})
	c.stage(upstream.AppendCommand(nil, args...))
	return n
}

// ask sends a private command when nothing is outstanding, and returns the start
// of the reply, or nil if that is late.
func (c *client) ask(args ...string) []byte {
	n := c.stagePrivate(args...)
	c.sendOnOwn()
	c.waitFor(askTime, func() bool { return c.slots.Len() == 0 || c.phase != serving })
	if c.now = clock.Now(); c.slots.Len() > 0 {
		return nil
	}
	return n.reply
}
