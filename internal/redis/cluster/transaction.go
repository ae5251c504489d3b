package cluster

import (
	"slices"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
)

const (
	crossSlotError = "CROSSSLOT Keys in request don't hash to the same slot"

	discard = "*1\r\n$7\r\nDISCARD\r\n"
	unwatch = "*1\r\n$7\r\nUNWATCH\r\n"
	// harmless is queued in place of a command of another slot, and invalid in
	// place of one that cannot be queued. Redis then keeps the books.
	harmless = "*1\r\n$4\r\nPING\r\n"
	invalid  = "*1\r\n$16\r\nHEATSINK.REFUSED\r\n"
)

// transaction is the state of WATCH and MULTI.
//
// Commands are queued in Redis as they come, so their errors are Redis's own. They
// are also kept, because the transaction starts over on another node when its
// first key is elsewhere or a node turns it away. Nothing has run until then.
type transaction struct {
	open    bool
	hasSlot bool
	slot    int
	crossed bool // it has a key of another slot

	watchLink *link // nil unless watching
	route     detour

	link     *link    // where it is open, if anywhere
	requests []byte   // MULTI and all that followed
	count    int      // of requests
	answered int      // requests whose replies the client has
	sent     int      // bytes of those
	instead  []string // for each request not answered, an error in place of its reply, or ""
	end      []byte   // EXEC or DISCARD, once that has come
	exec     bool
}

func (s *Session) watch(cmd Command) error {
	t := &s.txn
	if t.watchLink != nil && len(cmd.Keys) > 0 && slotOf(cmd) != t.slot {
		return s.sayError(crossSlotError)
	}
	s.router.Add(cmd)
	s.router.carry(0)
	p := s.router.parts[0]
	if p.state == done && !resp.IsError(p.reply) && t.watchLink == nil {
		if t.watchLink = s.openLink(p.sentTo); t.watchLink == nil {
			return ErrLost
		}
		t.slot, t.hasSlot, t.route = p.slot, true, detour{p.sentTo, p.via}
	} else if t.watchLink != nil && p.sentTo != t.watchLink.node {
		t.route = detour{p.sentTo, p.via} // no one node watches all, so EXEC will fail
	}
	return s.router.collect(s.say)
}

func (s *Session) openLink(node *upstream.Node) *link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.links[linkID{node, commandRole}]
}

func (s *Session) unwatch(cmd Command) error {
	if len(cmd.Args) == 1 {
		s.endTransaction()
	}
	s.router.Add(cmd)
	return nil
}

// endTransaction forgets the transaction, and leaves no key watched.
func (s *Session) endTransaction() {
	if l := s.txn.watchLink; l != nil && l.Pipe != nil && l != s.txn.link {
		_, _ = l.exchange([]byte(unwatch), 1, s.env.MaxHeld) // a lost link watches nothing
	}
	s.txn = transaction{}
}

func (s *Session) multi(cmd Command) error {
	if len(cmd.Args) > 1 {
		s.router.Add(cmd) // for Redis's own error
		return nil
	}
	s.txn.open = true
	s.txn.add(cmd.Raw, "")
	return nil
}

func (t *transaction) add(request []byte, instead string) {
	t.requests, t.instead = append(t.requests, request...), append(t.instead, instead)
	t.count++
}

// queue takes a command that follows MULTI.
func (s *Session) queue(cmd Command) error {
	t := &s.txn
	switch slot, effect := slotOf(cmd), cmd.Spec.Effect; {
	case effect == command.Exec, effect == command.Discard && len(cmd.Args) == 1:
		t.end, t.exec = cmd.Raw, effect == command.Exec
		return s.sendQueued()
	case len(t.requests)+len(cmd.Raw) > s.env.MaxHeld:
		return errTooMuchInput
	case !queueable(cmd):
		t.add([]byte(invalid), "ERR '"+cmd.Spec.Name+"' cannot be in a transaction on a cluster through heatsink")
	case slot == noSlot || effect == command.Watch:
		t.add(cmd.Raw, "")
	case t.hasSlot && slot != t.slot:
		t.crossed = true
		t.add([]byte(harmless), "")
	default:
		t.slot, t.hasSlot = slot, true
		t.add(cmd.Raw, "")
	}
	return nil
}

// takesAsItIs reports whether queue sends the command itself, and no stand-in.
func (t *transaction) takesAsItIs(cmd Command) bool {
	if cmd.Spec.Effect == command.Exec {
		return true
	}
	slot := slotOf(cmd)
	return queueable(cmd) && (slot == noSlot || !t.hasSlot || slot == t.slot)
}

// queueable reports whether a command means the same when one node runs it.
func queueable(cmd Command) bool {
	switch cmd.Spec.Effect {
	case command.Multi, command.Discard, command.Watch, command.Unwatch:
		return true
	case command.None:
		onlyBlocks := cmd.Spec.Flags.Has(command.Blocking) && cmd.Spec.Name != "shutdown"
		return handlerOf(cmd.Spec) == nil || onlyBlocks
	}
	return false
}

// sendQueued has Redis queue the new commands, and run them if the end has come.
func (s *Session) sendQueued() error {
	t := &s.txn
	if t.count == t.answered && t.end == nil {
		return nil
	}
	s.holdPushes()
	defer s.emit()
	for patience, tries := (patience{}), 1; ; tries++ {
		replies, err := s.tryQueued()
		if err != nil {
			return err
		}
		next, again := s.findDetour(replies)
		if !again {
			s.sayQueued(replies[len(replies)-len(t.instead):])
			return nil
		}
		if patience.over() {
			_ = s.sayError(unsettledError)
			return ErrLost
		}
		s.leaveNode()
		if t.route = next; t.end != nil {
			t.instead = t.instead[:len(t.instead)-1]
		}
		if tries >= freeTries {
			patience.wait()
		}
	}
}

// tryQueued sends the node all that it lacks, and returns the replies.
func (s *Session) tryQueued() ([][]byte, error) {
	t, m := &s.txn, s.env.Topology.Map()
	node := s.transactionNode(m)
	l, err := s.link(node, commandRole)
	if err != nil {
		s.env.Topology.Nudge()
		s.say(unreachableError(m, node, err))
		return nil, err
	}
	requests, count := slices.Clip(t.requests[t.sent:]), t.count-t.answered
	if l != t.link {
		s.leaveNode()
		t.link, requests, count = l, slices.Clip(t.requests), t.count
		if t.route.via == viaAsk { // it lasts for the whole transaction
			requests, count = slices.Concat([]byte(asking), requests), count+1
		}
	}
	if t.end != nil {
		end, instead := t.ending()
		requests, count, t.instead = append(requests, end...), count+1, append(t.instead, instead)
		s.writes.note(node, l)
	}
	return l.exchange(requests, count, s.env.MaxHeld)
}

func (s *Session) transactionNode(m *topology.Map) *upstream.Node {
	p := part{slot: noSlot, node: s.txn.route.node}
	if s.txn.hasSlot {
		p.slot = s.txn.slot
	}
	return s.router.nodeFor(m, &p)
}

// abortedByWatch is a place holder in instead, for EXEC's nil reply.
const abortedByWatch = "nil"

// ending returns the request that ends the transaction, and what the client gets
// in place of its reply.
func (t *transaction) ending() (request []byte, instead string) {
	switch {
	case t.exec && t.crossed:
		return []byte(discard), crossSlotError
	case t.exec && t.watchLink != nil && t.watchLink != t.link:
		return []byte(discard), abortedByWatch
	}
	return t.end, ""
}

// leaveNode discards the transaction where it is open.
func (s *Session) leaveNode() {
	t := &s.txn
	if t.link == nil {
		return
	}
	_, _ = t.link.exchange([]byte(discard), 1, s.env.MaxHeld) // an error means it has ended already
	if t.link == t.watchLink {
		t.watchLink = &link{} // nothing is watched now, so EXEC must fail
	}
	t.link = nil
}

// findDetour looks for a redirect. One at any point means that EXEC runs nothing,
// unless MULTI itself was refused, and the commands have run one by one.
func (s *Session) findDetour(replies [][]byte) (next detour, again bool) {
	t := &s.txn
	if !t.hasSlot || t.answered == 0 && resp.IsError(replies[len(replies)-len(t.instead)]) {
		return detour{}, false
	}
	for _, reply := range replies {
		if next, again = s.env.turnedAway(t.link.node, t.slot, false, reply); again {
			break
		}
	}
	return next, again
}

func (s *Session) sayQueued(replies [][]byte) {
	t := &s.txn
	refused := t.answered == 0 && resp.IsError(replies[0])
	for i, reply := range replies {
		switch instead := t.instead[i]; {
		case instead == abortedByWatch && s.scope.RESP3:
			reply = []byte("_\r\n")
		case instead == abortedByWatch:
			reply = []byte("*-1\r\n")
		case instead != "":
			reply = redcon.AppendError(nil, instead)
		case resp.HasPrefix(reply, "-MOVED "), resp.HasPrefix(reply, "-ASK "):
			reply = redcon.AppendError(nil, crossSlotError)
		}
		s.say(reply)
	}
	t.answered, t.sent, t.instead = t.count, len(t.requests), t.instead[:0]
	if t.end != nil || refused {
		s.endTransaction()
	}
}
