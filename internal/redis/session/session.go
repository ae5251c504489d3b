// Package session is the state of a client's connection: login, database, protocol, name,
// transaction and subscriptions. It does no I/O. Its owner guards it.
//
// A State is a value that Apply updates from each command and Redis's reply to it. So it
// is exact whenever no such reply is owed, and a connection can be opened by replaying it.
package session

import (
	"bytes"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
)

// longestCommand is the longest command whose arguments are followed.
const longestCommand = 16 << 10

// State is what Redis has confirmed. The zero State is that of a new connection.
type State struct {
	Scope  Scope
	Access Access

	Settings Settings
	Modes    Settings // CLIENT TRACKING, NO-TOUCH and unknown subcommands, which no lane has
	queued   Settings // in the open transaction

	Multi, Watching bool
	Subscribed      bool // set by whoever reads the confirmations; see Subscriptions
	Replies         ReplyMode

	// Unknown is set, until RESET, when the connection has state that cannot be replayed.
	Unknown bool
	// Raw is set, for good, when replies no longer pair with commands. The sidecar
	// then only copies bytes.
	Raw bool
}

// Access is whether Redis takes commands on the connection.
type Access uint8

// A connection that was opened while Redis had a password is Tolerated while it has none,
// and is Denied again once it has. Only a login makes it Granted.
const (
	Unproven Access = iota
	Granted
	Denied
	Tolerated
)

// ReplyMode is the state of CLIENT REPLY.
type ReplyMode uint8

// The modes, in the order of ParseReplyMode.
const (
	RepliesOn ReplyMode = iota
	RepliesOff
	SkipNext
)

// Command is what Apply needs of a command. It is owned.
type Command struct {
	Spec   *command.Spec
	Effect command.Effect
	args   [][]byte // nil if they do not matter, or are too long
}

// Follows reports whether a command can change a State.
func Follows(spec *command.Spec) bool {
	return spec.Effect != command.None || spec.Flags.Has(command.Own) && IsSetting(spec.Name)
}

// Replays reports whether a command changes what a new connection must be given.
func Replays(spec *command.Spec) bool {
	switch spec.Effect {
	case command.Auth, command.Hello, command.Select, command.Reset, command.Tracking, command.NoTouch, command.Sticky:
		return true
	}
	return spec.Flags.Has(command.Own) && IsSetting(spec.Name)
}

// NewCommand copies what Apply will need.
func NewCommand(spec *command.Spec, cmd *resp.Command) Command {
	c := Command{Spec: spec, Effect: spec.Effect}
	if (Replays(spec) || spec.Effect == command.Reply) && len(cmd.Raw) <= longestCommand {
		c.args = resp.Args(bytes.Clone(cmd.Raw))
	}
	return c
}

// LogsIn reports whether the command gives credentials.
func (c Command) LogsIn() bool { return c.args != nil && LogsIn(c.Effect, c.args) }

// Plain reports whether a lane of the same scope would answer as this connection.
func (s *State) Plain() bool {
	return s.Access == Granted && !s.Multi && !s.Watching && !s.Subscribed && !s.Unknown && !s.Raw && len(s.Modes) == 0
}

// RunsAsItsScope reports whether a data command would have the same effect on a lane.
func (s *State) RunsAsItsScope() bool {
	return !s.Multi && !s.Unknown && !s.Raw && (s.Scope.RESP3 || !s.Subscribed) && s.Access != Denied
}

// Tracking reports whether CLIENT TRACKING is on.
func (s *State) Tracking() bool { return s.Modes["client|tracking"] != nil }

// Probed takes the reply to a PING. Redis checks the login before all but the command's name.
func (s *State) Probed(reply []byte) {
	switch {
	case resp.HasPrefix(reply, "-NOAUTH"):
		s.Access = Denied
	case resp.HasPrefix(reply, "-ERR") || resp.HasPrefix(reply, "-DENIED") || resp.HasPrefix(reply, "-CLUSTERDOWN"):
	case s.Access == Unproven:
		s.Access = Granted
	case s.Access == Denied:
		s.Access = Tolerated
	}
}

// Begin counts a command, and reports whether CLIENT REPLY keeps its reply from the client.
func (s *State) Begin() (muted bool) {
	if muted = s.Replies != RepliesOn; s.Replies == SkipNext {
		s.Replies = RepliesOn
	}
	return muted
}

// Apply takes the start of the reply to a command that Follows.
func (s *State) Apply(cmd Command, reply []byte) {
	switch {
	case s.Multi && resp.HasPrefix(reply, "+QUEUED"):
		s.enqueue(cmd)
	case !resp.IsError(reply):
		s.accept(cmd, reply)
	case cmd.Effect == command.Exec && s.Multi:
		s.Multi, s.Watching = false, false
	case cmd.Effect == command.Hello:
		s.Unknown = s.Unknown || cmd.args == nil || MayHaveLoggedIn(cmd.args, reply)
	}
}

func (s *State) accept(cmd Command, reply []byte) {
	if Replays(cmd.Spec) && cmd.args == nil {
		s.Unknown = true
		return
	}
	switch effect := cmd.Effect; effect {
	case command.None:
		s.Settings = s.Settings.With(cmd.args)
	case command.Auth, command.Hello, command.Select:
		if LogsIn(effect, cmd.args) {
			s.Access = Granted
		}
		if s.Unknown = !s.Scope.Apply(effect, cmd.args) || s.Unknown; effect == command.Hello {
			s.Settings = s.Settings.With(cmd.args)
		}
	case command.Reset:
		*s = State{Settings: s.Settings.AfterReset()}
	case command.Multi:
		s.Multi, s.queued = true, nil
	case command.Exec, command.Discard:
		if s.Multi, s.Watching = false, false; reply[0] == '*' && reply[1] != '-' {
			s.Settings = s.Settings.Then(s.queued)
		}
	case command.Watch, command.Unwatch:
		s.Watching = effect == command.Watch
	case command.Reply:
		if mode, _ := ParseReplyMode(cmd.args); mode != SkipNext || s.Replies != RepliesOff {
			s.Replies = mode
		}
	case command.Tracking, command.NoTouch, command.Sticky:
		if effect != command.Sticky && len(cmd.args) > 2 && bytes.EqualFold(cmd.args[2], []byte("off")) {
			s.Modes = s.Modes.without(cmd.Spec.Name)
		} else {
			s.Modes = s.Modes.with(cmd.Spec.Name, resp.Words(cmd.args))
		}
	}
}

// enqueue notes a command inside MULTI, whose own reply is somewhere in EXEC's.
func (s *State) enqueue(cmd Command) {
	switch {
	case UnpairsInTransaction(cmd.Effect):
		s.Raw = true
	case cmd.Effect == command.None && cmd.args != nil:
		s.queued = s.queued.With(cmd.args)
	case Replays(cmd.Spec):
		s.Unknown = true
	}
}

// UnpairsInTransaction reports whether EXEC's reply can then no longer be followed.
func UnpairsInTransaction(effect command.Effect) bool {
	return effect == command.Hello || effect == command.Takeover || effect == command.Reply || effect.ChangesSubscriptions()
}

// ParseReplyMode reads the arguments of CLIENT REPLY.
func ParseReplyMode(args [][]byte) (ReplyMode, bool) {
	for mode, name := range [...]string{RepliesOn: "on", RepliesOff: "off", SkipNext: "skip"} {
		if len(args) == 3 && bytes.EqualFold(args[2], []byte(name)) {
			return ReplyMode(mode), true
		}
	}
	return RepliesOn, false
}
