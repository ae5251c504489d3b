package proxy

import (
	"time"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/merge"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

const (
	// A lane cannot hold back one client's replies, and their size is not known
	// beforehand. So the number that a client may have there starts small, and
	// doubles each time it is used up.
	firstWindow = 32
	maxWindow   = 1024

	// impatience is how long a client stays out of merging after a cold command
	// of its had to wait for a merged one.
	impatience = time.Second

	// A single reply that is longer than paceMark is read from the lane no faster
	// than the client takes it, provided that is half of paceMark in paceTime.
	paceMark = 8 << 20
	paceTime = 50 * time.Millisecond
)

// stageOnLane takes a plain command for the lane, unless it belongs on the own
// connection after all.
func (c *client) stageOnLane(r *request) bool {
	if c.hitKeys.Len() > 0 || r.needsBarrier { // the own connection may speak during either wait
		if c.awaitHitsOn(r); !c.session.plain() {
			return false
		}
	}
	if c.out.size > congested || c.mustWriteOwn(r) {
		return false
	}
	for i := range r.keys {
		if c.server.bulky.has(r.keys[i].hash) {
			return false
		}
	}
	if c.slots.Len() == 0 && c.onLane == 0 {
		if c.routed = c.node == nil || c.rules.ReadsReplicas(); !c.routed {
			c.lane = c.branch.lane(c.now)
		}
	}
	if c.routed && !c.mayRoute(r) || !c.routed && !ready(c.lane) {
		return false
	}

	c.path = lanePath
	c.expect(r, nil)
	c.tally.lane++
	if r.spec.Flags.Has(command.Write) {
		c.unfenced = fenceAll
	}
	if c.routed {
		c.route(r)
	}
	switch cmd, ok := c.mergeable(r); {
	case ok:
		c.hot = append(c.hot, cmd)
	case c.routed:
		c.clearHot()
	default:
		c.coolHot()
		c.stage(r.Raw)
	}
	return true
}

func ready(lane *upstream.Lane) bool { return lane != nil && lane.Ready() }

func (c *client) mergeable(r *request) (merge.Command, bool) {
	if len(r.keys) != 1 {
		return merge.Command{}, false
	}
	key := &r.keys[0]
	if !key.ref.Hot() || !key.policy.Merge || c.server.Observing() {
		return merge.Command{}, false
	}
	cmd, ok := merge.Parse(r.spec, r.Command, key.hash)
	if ok {
		c.server.mergeable.add(key.hash)
	}
	return cmd, ok
}

func (c *client) stage(raw []byte) {
	c.staged = append(c.staged, raw...)
	c.stagedCount++
}

// coolHot stages the hot commands like any others. Only those at the end of a
// batch are merged, so that no cold command waits for a round to fill.
func (c *client) coolHot() {
	if len(c.hot) > 0 {
		c.stageUnmerged(c.hot)
		c.clearHot()
	}
}

func (c *client) stageUnmerged(cmds []merge.Command) {
	for i := range cmds {
		c.stage(cmds[i].Raw)
	}
}

func (c *client) clearHot() {
	if clear(c.hot); cap(c.hot) > keptKeys {
		c.hot = nil
	}
	c.hot = c.hot[:0]
}

// sendOnLane sends what is staged. If the lane has closed before taking any of
// it, it stays staged and the path becomes the own connection.
func (c *client) sendOnLane() {
	if c.stagedCount == 0 && len(c.hot) == 0 {
		return
	}
	if c.gathered && c.onLane > 0 && c.stagedCount > 0 {
		// Probably many callers multiplexed on one connection.
		c.impatientUntil = c.now + impatience
		c.lane.Hurry()
	}
	if len(c.hot) > 0 && (c.now < c.impatientUntil || !c.lane.WorthGathering(&c.visitor, c.hot, c.now)) {
		c.coolHot()
	}
	rest, err := c.hot, error(nil)
	if c.stagedCount > 0 {
		err = c.sendStaged()
	}
	for err == nil && len(rest) > 0 {
		rest, err = c.gather(rest)
	}
	if err != nil {
		c.stageUnmerged(rest)
		for c.onLane > 0 { // the lane is about to fail the commands before these
			c.wait()
		}
		if c.phase == serving {
			c.path = ownPath
		} else {
			c.staged, c.stagedCount = c.staged[:0], 0
		}
	}
	c.clearHot()
}

func (c *client) sendStaged() error {
	if err := c.awaitGathered(); err != nil {
		return err
	}
	if err := c.lane.Send(c, c.staged, c.stagedCount); err != nil {
		return err
	}
	c.onLane += c.stagedCount
	c.staged, c.stagedCount = c.staged[:0], 0
	return nil
}

func (c *client) gather(cmds []merge.Command) (rest []merge.Command, err error) {
	if err := c.awaitGathered(); err != nil {
		return cmds, err
	}
	taken, err := c.lane.Gather(c, cmds, c.now)
	c.onLane += taken
	c.gathered = taken > 0
	return cmds[taken:], err
}

// awaitGathered keeps the promise that Gather asks for.
func (c *client) awaitGathered() error {
	for c.gathered && c.onLane > 0 {
		c.wait()
	}
	if c.gathered = false; c.phase >= ended {
		return errEnded
	}
	return nil
}

// awaitLane returns when the client has nothing outstanding on a lane.
func (c *client) awaitLane() {
	if c.path != lanePath {
		return
	}
	c.send()
	if c.gathered && c.onLane > 0 {
		c.lane.Hurry()
	}
	for c.onLane > 0 {
		c.wait()
	}
}

// Receive implements upstream.Receiver.
func (c *client) Receive(piece resp.Piece) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase == severed {
		return
	}
	if piece.First {
		c.beginReply(c.slots.Front(), piece.Bytes)
	}
	if piece.First && piece.Bytes[0] == '-' {
		if c.noticeReadOnly(piece); c.outlasting {
			if stale := c.inPlaceOf(piece.Bytes); stale != nil {
				piece.Bytes = stale
			}
		}
	}
	c.out.append(piece.Bytes)
	c.replyBytes += len(piece.Bytes)
	if piece.Last {
		c.complete(false)
		c.answeredOnLane()
	}
	if c.out.size > congested {
		c.pace()
	}
}

func (c *client) answeredOnLane() {
	if c.onLane = max(c.onLane-1, 0); c.onLane == 0 {
		c.out.spared = 0
		c.changed.Broadcast()
	}
}

// pace keeps a client's backlog within bounds while taking as little of the
// lane's time as it can.
func (c *client) pace() {
	c.flush()
	if c.replyBytes > paceMark && c.out.size > paceMark && !c.out.lagging {
		c.out.lagging = !c.awaitBacklog(paceMark/2, paceTime)
	}
	if c.routed { // this is the client's own goroutine
		c.enforceBufferLimit()
	} else {
		c.enforceBufferLimitOnLane()
	}
}

// Flush implements upstream.Receiver.
func (c *client) Flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flush()
}

// Fail implements upstream.Receiver. Redis may have run the commands that are
// not answered, so they cannot be sent again, and the client cannot be told
// that they failed. It gets what a lost connection would have given it.
func (c *client) Fail() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lane != nil && c.lane.Ended() && c.giveUpReads(c.onLane) {
		c.onLane = 0
	} else {
		c.sever()
	}
}

func (c *client) sever() {
	c.phase, c.onLane = severed, 0
	c.own.Close()
	c.changed.Broadcast()
}
