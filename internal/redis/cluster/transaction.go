package cluster

import (
	"bytes"
	"cmp"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

const (
	asking  = "*1\r\n$6\r\nASKING\r\n"
	discard = "*1\r\n$7\r\nDISCARD\r\n"
	unwatch = "*1\r\n$7\r\nUNWATCH\r\n"
	// harmless is queued in place of a command of another slot, and invalid in
	// place of one that cannot be queued. Redis then keeps the books.
	harmless = "*1\r\n$4\r\nPING\r\n"
	invalid  = "*1\r\n$16\r\nHEATSINK.REFUSED\r\n"

	// abortedByWatch is a place holder in instead, for EXEC's nil reply.
	abortedByWatch = "nil"
	// stepSize is about what a step takes, apart from its request.
	stepSize = 64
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
	route   backend.Detour

	watched  bool
	watching backend.Dedicated // where, unless that has been undone
	on       backend.Dedicated // where it is open, if anywhere

	steps    []step // MULTI and all that followed
	answered int    // of those
	size     int
	ended    bool // the last step is EXEC or DISCARD
	exec     bool
}

type step struct {
	request []byte
	instead string // an error in place of its reply, or ""
	answer  func([]byte)
}

// Held returns the bytes that are kept of the open transaction.
func (s *Session) Held() int { return s.txn.size }

func slotOf(cmd Command) int { return backend.SlotOf(cmd.Spec, cmd.Args, cmd.Keys) }

func (s *Session) watch(cmd Command) ([]byte, error) {
	t := &s.txn
	if t.watched && len(cmd.Keys) > 0 && slotOf(cmd) != t.slot {
		return errorReply(backend.CrossSlotError)
	}
	call := s.Conn.CallAt(nil, cmd.Raw)
	if err := s.Conn.Do(0, call); err != nil || resp.IsError(call.Reply) {
		return call.Reply, err
	}
	// If that is not where the first key is watched, EXEC will fail.
	if t.route = call.Route(); !t.watched {
		t.watched, t.watching, t.slot, t.hasSlot = true, s.Conn.DedicatedTo(t.route.Node), slotOf(cmd), true
	} else if t.route.Node != t.watching.Node && !s.State.Tracking() && !s.State.Subscribed {
		s.Conn.Drop(t.route.Node) // or it would go on watching
	}
	return call.Reply, nil
}

func (s *Session) unwatch(cmd Command) ([]byte, error) {
	if len(cmd.Args) == 1 {
		s.endTransaction()
	}
	return s.ask(cmd)
}

// endTransaction forgets the transaction, and leaves no key watched.
func (s *Session) endTransaction() {
	t := s.txn
	if s.txn = (transaction{}); s.isOpen(t.watching) && t.watching.ID != t.on.ID {
		_, _ = s.askAt(t.watching.Node, []byte(unwatch)) // a lost connection watches nothing
	}
}

func (s *Session) isOpen(own backend.Dedicated) bool {
	return own.ID != nil && s.Conn.DedicatedTo(own.Node).ID == own.ID
}

func (t *transaction) add(request []byte, instead string, answer func([]byte)) {
	t.steps = append(t.steps, step{bytes.Clone(request), instead, answer})
	t.size += len(request) + stepSize
}

// queue takes a command that follows MULTI.
func (s *Session) queue(cmd Command, answer func([]byte)) error {
	t := &s.txn
	switch slot, effect := slotOf(cmd), cmd.Spec.Effect; {
	case effect == command.Exec, effect == command.Discard && len(cmd.Args) == 1:
		t.add(cmd.Raw, "", answer)
		t.ended, t.exec = true, effect == command.Exec
		return s.Flush()
	case !queueable(cmd):
		t.add([]byte(invalid), "ERR '"+cmd.Spec.Name+"' cannot be in a transaction on a cluster through heatsink", answer)
	case slot == backend.NoSlot || effect == command.Watch:
		t.add(cmd.Raw, "", answer)
	case t.hasSlot && slot != t.slot:
		t.crossed = true
		t.add([]byte(harmless), "", answer)
	default:
		t.slot, t.hasSlot = slot, true
		t.add(cmd.Raw, "", answer)
	}
	return nil
}

// takesAsItIs reports whether queue sends the command itself, and no stand-in.
func (t *transaction) takesAsItIs(cmd Command) bool {
	slot := slotOf(cmd)
	return cmd.Spec.Effect == command.Exec || queueable(cmd) && (slot == backend.NoSlot || !t.hasSlot || slot == t.slot)
}

// queueable reports whether a command means the same when one node runs it.
func queueable(cmd Command) bool {
	switch cmd.Spec.Effect {
	case command.Multi, command.Discard, command.Watch, command.Unwatch:
		return true
	}
	return cmd.Spec.Effect == command.None && !Handles(cmd.Spec)
}

// Flush has Redis queue the transaction's new commands, and run them if its end has come.
func (s *Session) Flush() error {
	t := &s.txn
	if t.answered == len(t.steps) {
		return nil
	}
	fresh := t.steps[t.answered:]
	t.answered = len(t.steps) // so that a wait in here does not flush again
	for began, tries := clock.Now(), 1; ; tries++ {
		calls, err := s.tryQueued(fresh)
		if err != nil {
			return err
		}
		next, again := s.findDetour(calls, len(fresh))
		switch {
		case calls[0].Err != nil:
			fresh[0].answer(calls[0].Reply)
			return errHangUp
		case again && clock.Now()-began >= backend.RetryTime:
			fresh[0].answer([]byte(backend.UnsettledError))
			return errHangUp
		case !again:
			s.answerQueued(fresh, calls[len(calls)-len(fresh):])
			return nil
		}
		s.leaveNode()
		t.route = next
		s.Conn.Sleep(backend.Pause(tries))
	}
}

// tryQueued sends the node all that it lacks.
func (s *Session) tryQueued(fresh []step) (calls []*backend.Call, err error) {
	t, steps := &s.txn, fresh
	node := s.transactionNode()
	if node != t.on.Node || !s.isOpen(t.on) {
		s.leaveNode()
		if steps = t.steps; t.route.Ask { // it lasts for the whole transaction
			calls = append(calls, s.Conn.CallAt(node, []byte(asking)))
		}
	}
	for _, step := range steps {
		calls = append(calls, s.Conn.CallAt(node, s.keptOn(node, step.request)))
	}
	end := &fresh[len(fresh)-1]
	switch {
	case t.exec && t.crossed:
		end.instead = backend.CrossSlotError
	case t.exec && t.watched && (node != t.watching.Node || !s.isOpen(t.watching)):
		end.instead = abortedByWatch
	}
	if t.exec && end.instead != "" {
		calls[len(calls)-1] = s.Conn.CallAt(node, []byte(discard))
	}
	err = s.Conn.Do(0, calls...)
	t.on = s.Conn.DedicatedTo(node)
	t.on.Node = node
	return calls, err
}

// keptOn gives a WATCH of another node's key one of this node's. Inside MULTI it is refused
// whatever it names, but a redirect would be another error, and would fail the transaction.
func (s *Session) keptOn(node *upstream.Node, request []byte) []byte {
	args := resp.Args(request)
	if len(args) < 2 || command.Lookup(args).Effect != command.Watch || s.Conn.PrimaryOf(args[1]) == node {
		return request
	}
	if tag, ok := s.Topology.Map().TagOn(node); ok {
		return resp.AppendCommand(nil, "WATCH", "{"+tag+"}")
	}
	return request
}

func (s *Session) transactionNode() *upstream.Node {
	t := &s.txn
	if shard := s.Topology.Map().Shard(t.slot); t.route.Node == nil && t.hasSlot && shard != nil {
		return shard.Primary
	}
	return cmp.Or(t.route.Node, s.Conn.Home())
}

// leaveNode discards the transaction where it is open.
func (s *Session) leaveNode() {
	t := &s.txn
	if s.isOpen(t.on) {
		_, _ = s.askAt(t.on.Node, []byte(discard)) // an error means it has ended already
	}
	if t.on.ID != nil && t.on.ID == t.watching.ID {
		t.watching = backend.Dedicated{} // nothing is watched now, so EXEC must fail
	}
	t.on = backend.Dedicated{}
}

// findDetour looks for a redirect. One at any point means that EXEC runs nothing,
// unless MULTI itself was refused, and the commands have run one by one.
func (s *Session) findDetour(calls []*backend.Call, fresh int) (next backend.Detour, again bool) {
	t := &s.txn
	if !t.hasSlot || fresh == len(t.steps) && resp.IsError(calls[len(calls)-fresh].Reply) {
		return next, false
	}
	for i := 0; i < len(calls) && !again; i++ {
		next, again = s.Backend.Redirect(t.on.Node, t.slot, false, calls[i].Reply)
	}
	return next, again
}

func (s *Session) answerQueued(fresh []step, calls []*backend.Call) {
	t := &s.txn
	if refused := len(fresh) == len(t.steps) && resp.IsError(calls[0].Reply); t.ended || refused {
		s.endTransaction()
	}
	for i, step := range fresh {
		reply := calls[i].Reply
		switch {
		case step.instead == abortedByWatch && s.State.Scope.RESP3:
			reply = []byte("_\r\n")
		case step.instead == abortedByWatch:
			reply = []byte("*-1\r\n")
		case step.instead != "":
			reply = redcon.AppendError(nil, step.instead)
		case resp.HasPrefix(reply, "-MOVED "), resp.HasPrefix(reply, "-ASK "):
			reply = redcon.AppendError(nil, backend.CrossSlotError)
		}
		step.answer(reply)
	}
}
