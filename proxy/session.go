package proxy

import (
	"bytes"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

// session is the state of a client's own connection, as far as Redis has
// confirmed it. It is exact whenever that connection owes no reply. The zero
// session is that of a new connection.
type session struct {
	scope  upstream.Scope
	moved  bool // scope has changed since the client last entered one
	access access

	settings       upstream.Settings
	queuedSettings upstream.Settings // in the open transaction

	multi, watching, tracking, noTouch bool
	replies                            replyMode
	subscriptions

	quit bool // Redis reads no more

	// adrift is set, until RESET, when the connection has state that no lane
	// has, or that is not known.
	adrift bool
	// raw is set, for good, when replies no longer pair with commands. The
	// sidecar then only copies bytes.
	raw bool
}

// access is whether Redis takes commands on the connection.
type access uint8

const (
	accessUnknown access = iota
	accessGranted
	accessDenied
)

// replyMode is the state of CLIENT REPLY.
type replyMode uint8

const (
	repliesOn replyMode = iota
	repliesOff
	skipNext
)

// plain reports whether a lane of the same scope would answer as this connection.
func (s *session) plain() bool { return !s.adrift && !s.hasState() }

// hasState reports whether the connection has state that only an accepted client can give it.
func (s *session) hasState() bool {
	return s.multi || s.watching || s.tracking || s.noTouch || s.raw || s.replies != repliesOn || s.subscribed()
}

// unproven reports whether nothing shows that Redis accepts the client.
func (s *session) unproven() bool { return s.access != accessGranted && !s.hasState() }

// runsAsItsScope reports whether a data command would have the same effect on a lane.
func (s *session) runsAsItsScope() bool {
	return !s.multi && !s.adrift && !s.raw && (s.scope.RESP3 || !s.subscribed()) && s.access != accessDenied
}

// probed takes the reply to a PING. Only a client that is logged in gets as far
// as NOPERM or MISCONF. Other errors, such as LOADING, leave the question open.
func (s *session) probed(reply []byte) {
	switch {
	case !resp.IsError(reply), resp.HasPrefix(reply, "-NOPERM"), resp.HasPrefix(reply, "-MISCONF"):
		s.access = accessGranted
	case resp.HasPrefix(reply, "-NOAUTH"):
		s.access = accessDenied
	}
}

// replied applies the start of a command's reply, and reports whether CLIENT
// REPLY keeps it from the client.
func (s *session) replied(to *slot, reply []byte, queued bool) (muted bool) {
	effect, n, before := to.effect, to.note, s.replies
	s.commandDone()
	scripted := to.handOver == command.OnScriptReply // so its error may be made up
	if resp.HasPrefix(reply, "-NOAUTH Authentication required") && s.access != accessGranted && !scripted {
		s.access = accessDenied
	} else if s.access == accessDenied && !resp.IsError(reply) { // the password may have gone
		s.access = accessUnknown
	}
	switch {
	case effect == command.None && (n == nil || !n.setting):
	case queued:
		s.queued(effect, n)
	case resp.IsError(reply):
		s.refused(effect, n, reply)
	case effect == command.Reply:
		s.setReplies(n)
		return s.replies != repliesOn
	default:
		if s.accepted(effect, n); effect == command.Exec && reply[0] == '*' && reply[1] != '-' {
			s.ranTransaction(n)
		}
	}
	return before == skipNext || s.replies == repliesOff
}

func (s *session) ranTransaction(exec *note) {
	if s.settings = s.settings.Then(s.queuedSettings); exec.selects {
		s.scope.DB, s.moved = exec.db, true
	}
}

func (s *session) commandDone() {
	if s.replies == skipNext {
		s.replies = repliesOn
	}
}

func (s *session) setReplies(n *note) {
	if mode, _ := parseReplyMode(n.args); mode != skipNext || s.replies != repliesOff {
		s.replies = mode
	}
}

func (s *session) accepted(effect command.Effect, n *note) {
	if n.unread {
		s.adrift = true
		return
	}
	if n.setting || effect == command.Hello {
		s.settings = s.settings.With(n.args)
	}
	switch effect {
	case command.Auth, command.Hello, command.Select:
		s.access, s.moved = accessGranted, true
		s.adrift = !s.scope.Apply(effect, n.args) || s.adrift
	case command.Reset:
		*s = session{moved: true, settings: s.settings.AfterReset()}
	case command.Multi:
		s.multi, s.queuedSettings = true, nil
	case command.Exec, command.Discard:
		s.multi, s.watching = false, false
	case command.Watch:
		s.watching = true
	case command.Unwatch:
		s.watching = false
	case command.Tracking:
		s.tracking = turnsOn(n.args)
	case command.NoTouch:
		s.noTouch = turnsOn(n.args)
	case command.Quit:
		s.quit, s.adrift = true, true
	case command.Sticky:
		s.adrift = true
	}
}

func (s *session) refused(effect command.Effect, n *note, reply []byte) {
	switch {
	case effect == command.Exec && s.multi:
		s.multi, s.watching = false, false
	case effect == command.Hello:
		s.adrift = s.adrift || n.unread || upstream.MayHaveLoggedIn(n.args, reply)
	}
}

// queued notes a command inside MULTI, whose own reply is somewhere in EXEC's.
func (s *session) queued(effect command.Effect, n *note) {
	switch {
	case n.setting && !n.unread:
		s.queuedSettings = s.queuedSettings.With(n.args)
	case unpairsInTransaction(effect):
		s.raw = true
	case effect == command.Auth, effect == command.Select, effect == command.Tracking, effect == command.NoTouch, effect == command.Sticky:
		s.adrift = true
	}
}

// unpairsInTransaction reports whether EXEC's reply can then no longer be followed.
func unpairsInTransaction(effect command.Effect) bool {
	return effect == command.Hello || effect == command.Takeover || effect.ChangesSubscriptions()
}

func turnsOn(args [][]byte) bool { return len(args) < 3 || !bytes.EqualFold(args[2], []byte("off")) }

func parseReplyMode(args [][]byte) (replyMode, bool) {
	for mode, name := range [...]string{repliesOn: "on", repliesOff: "off", skipNext: "skip"} {
		if len(args) == 3 && bytes.EqualFold(args[2], []byte(name)) {
			return replyMode(mode), true
		}
	}
	return repliesOn, false
}
