package proxy

import (
	"slices"

	"heatsink/internal/clock"
	"heatsink/internal/feature"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
	"heatsink/localcache"
)

// maxLater bounds the answers that one client is waiting for at a time.
const maxLater = 256

// answer is a reply that a feature gives. If its turn comes before it does, it
// leaves a gap, so that the client's other commands need not wait for it.
type answer struct {
	reply []byte
	gap   *gap

	// Only for one that comes later.
	pending  feature.Pending
	held     feature.Held // pending, if it is one
	batch    uint64
	spec     *command.Spec
	handOver command.HandOver
	reach    reach
	keys     []requestKey
	after    []func()
	permit   *localcache.Permit
	harmless bool              // only noted while outlasting
	fallback *localcache.Entry // for if Redis cannot be reached
}

func (c *client) answerNow(r *request, reply []byte) {
	c.server.cfg.Detector.Replied(r.keys[0].ref, len(reply), false)
	c.queueAnswer(&answer{reply: reply})
}

func (c *client) answerLater(r *request, pending feature.Pending) {
	a := &answer{
		pending: pending, batch: c.seam.held.batch, spec: r.spec, handOver: r.handOver, reach: r.reach & unnamedKeys,
		keys: slices.Clone(r.keys), after: r.after, permit: r.permit,
	}
	if held, ok := pending.(feature.Held); ok {
		a.held, c.seam.held.any = held, true
	}
	if len(r.keys) == 1 && r.keys[0].ref.Hot() { // features batch what they answer later
		c.server.mergeable.add(r.keys[0].hash)
	}
	if r.handOver != command.NoHandOver {
		c.handingOver++
	}
	if a.reach != 0 {
		c.unsure++
	}
	if r.spec.Flags.Has(command.Write) {
		c.unfenced, c.seam.wrote = fenceAll, true
	}
	if a.harmless = c.outlasting && r.harmless(); a.harmless {
		a.fallback = c.stale(r)
	}
	c.queueAnswer(a)
	if c.seam.later = append(c.seam.later, a); len(c.seam.later) >= maxLater {
		c.resolveLater()
	}
}

// answerDelegated is answerLater for a client that keeps to its own connection. A PING
// there gives the reply its turn, behind the invalidations that the command has caused.
func (c *client) answerDelegated(r *request, pending feature.Pending) error {
	c.flush()
	c.mu.Unlock()
	<-pending.Done()
	c.mu.Lock()
	c.now = clock.Now()
	reply, err := pending.Reply()
	if err != nil {
		c.sever()
		return errEnded
	}
	c.unfenced, c.seam.wrote = fenceAll, true
	c.noteReply(r.handOver, reply)
	c.afterReach(r.reach)
	runAll(r.after)
	return c.replyOnOwn(r, "PING", reply)
}

func (c *client) queueAnswer(a *answer) {
	c.tally.rule++
	if c.slots.Len() == 0 {
		c.releaseAnswer(a)
	} else {
		c.slots.Push(slot{answer: a})
	}
}

func (c *client) releaseAnswer(a *answer) {
	if a.reply == nil {
		a.gap = c.out.leaveGap()
	} else {
		c.out.append(a.reply)
	}
}

// resolveOthersOn is resolveLater if an answer is owed to another kind of command on r's keys.
func (c *client) resolveOthersOn(r *request) {
	if slices.ContainsFunc(c.seam.later, func(a *answer) bool { return a.spec != r.spec && r.sharesKeyWith(a) }) {
		c.resolveLater()
	}
}

// resolveLater waits for the answers that features still owe, except those that have yielded.
func (c *client) resolveLater() {
	if len(c.seam.later) == 0 {
		return
	}
	c.send()
	c.hurryLater()
	c.seam.later = c.resolve(c.seam.later, len(c.seam.later))
}

// resolve waits for the first n answers and gives them. It returns the others.
func (c *client) resolve(answers []*answer, n int) []*answer {
	for _, a := range answers[:n] {
		if !a.ready() {
			c.flush()
			c.mu.Unlock()
			<-a.pending.Done()
			c.mu.Lock()
		}
		c.giveAnswer(a)
	}
	c.now = clock.Now()
	c.flush()
	return slices.Delete(answers, 0, n)
}

func (a *answer) ready() bool {
	select {
	case <-a.pending.Done():
		return true
	default:
		return false
	}
}

func (c *client) giveAnswer(a *answer) {
	if a.handOver != command.NoHandOver {
		c.handingOver--
	}
	c.completeReach(a.reach, false)
	reply, err := a.pending.Reply()
	if a.harmless && (err != nil || upstream.IsOutage(reply) && a.fallback != nil) {
		reply, err = c.staleOrError(a.fallback), nil
	}
	if err != nil {
		c.sever() // its gap is never filled, so nothing behind it is sent
		return
	}
	c.server.cfg.Detector.Replied(a.keys[0].ref, len(reply), false)
	if c.noteReply(a.handOver, reply); a.permit != nil && reply[0] == '*' {
		a.permit.Grant()
	}
	if a.reply = reply; a.gap != nil {
		c.out.fillGap(a.gap, resp.Piece{Bytes: reply, Last: true})
	}
	runAll(a.after)
	c.enforceBufferLimit()
}

func runAll(fs []func()) {
	for _, f := range fs {
		f()
	}
}
