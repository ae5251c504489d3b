package proxy

import "slices"

// A read under lease can wait for a write that comes on its own connection:
//
//  1. Caller A gets nil, and starts to rebuild.
//  2. Caller B's read is held.
//  3. A's write arrives behind B's read.
//
// So a batch may end with feature.Held answers still owed, and the input is read meanwhile.
// The feature decides whether such a read lets later batches run first, and when it
// gives up. A command never passes one that it arrived with.

// heldReads belongs to readCommands.
type heldReads struct {
	batch   uint64    // counts the times that input has arrived
	cut     bool      // the input read last may go on in the next
	any     bool      // seam.later may have one
	yielded []*answer // taken out of seam.later, so no command waits for them; at most maxLater
	passed  bool      // by a command that is not Held, since they were last told
}

// awaitInput is Fill that also gives the answers that become ready.
func (c *client) awaitInput() error {
	s := &c.seam
	if len(s.held.yielded)+len(s.later) == 0 {
		return c.commands.Fill()
	}
	filled := make(chan error, 1)
	go func() { filled <- c.commands.Fill() }()
	for _, owed := range []*[]*answer{&s.held.yielded, &s.later} {
		for len(*owed) > 0 {
			select {
			case err := <-filled:
				return err
			case <-(*owed)[0].pending.Done():
				c.mu.Lock()
				*owed = c.resolveReady(*owed)
				c.mu.Unlock()
			}
		}
	}
	return <-filled
}

// resolveReady is resolve for the answers that need no wait.
func (c *client) resolveReady(answers []*answer) []*answer {
	n := 0
	for n < len(answers) && answers[n].ready() {
		n++
	}
	if n == 0 {
		return answers
	}
	return c.resolve(answers, n)
}

// beginBatch sets aside the reads that let this batch go first.
func (c *client) beginBatch() {
	s := &c.seam
	s.held.yielded, s.later = c.resolveReady(s.held.yielded), c.resolveReady(s.later)
	if s.held.cut {
		return
	}
	s.held.batch++
	s.later = slices.DeleteFunc(s.later, func(a *answer) bool {
		yields := len(s.held.yielded) < maxLater && a.held.Yield()
		if yields {
			s.held.yielded = append(s.held.yielded, a)
		}
		return yields
	})
}

// queueBehindHeld is called for each command that is not Held.
func (c *client) queueBehindHeld() {
	c.seam.held.passed = len(c.seam.held.yielded) > 0
	c.hurryLater()
}

func (c *client) hurryLater() {
	s := &c.seam
	if !s.held.any {
		return
	}
	for _, a := range s.later {
		if a.held != nil {
			a.held.Hurry(a.batch != s.held.batch || len(s.held.yielded) > 0)
		}
	}
}

// leaveOnlyHeld waits for the other answers of a batch. Once the commands that have
// passed a read have run, it has nothing more to wait for, since their replies wait for it.
func (c *client) leaveOnlyHeld() {
	s := &c.seam
	s.held.cut = !c.commands.Drained()
	if slices.ContainsFunc(s.later, func(a *answer) bool { return a.held == nil }) {
		c.resolveLater()
	}
	if s.held.any = len(s.later) > 0; s.held.passed {
		c.awaitLane()
		c.awaitOwn()
		c.hurryYielded()
	}
}

func (c *client) hurryYielded() {
	c.seam.held.passed = false
	for _, a := range c.seam.held.yielded {
		a.held.Hurry(true)
	}
}

// finishHeld gives the answers that are still owed when no more commands are read.
func (c *client) finishHeld() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if held := &c.seam.held; len(held.yielded) > 0 {
		c.hurryYielded()
		held.yielded = c.resolve(held.yielded, len(held.yielded))
	}
	c.resolveLater()
}
