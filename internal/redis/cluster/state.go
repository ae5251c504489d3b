package cluster

import (
	"bytes"
	"slices"
	"strings"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

// setState runs a command at home, then on the other links, and on those to come.
func (s *Session) setState(cmd Command) error {
	var args []string
	for _, arg := range cmd.Args {
		args = append(args, string(arg))
	}
	has := func(word string) bool {
		return slices.ContainsFunc(cmd.Args, func(arg []byte) bool { return bytes.EqualFold(arg, []byte(word)) })
	}
	isTracking := cmd.Spec.Effect == command.Tracking
	if isTracking && has("redirect") {
		return s.sayError("ERR tracking cannot be redirected on a cluster through heatsink; use RESP3")
	}
	if isTracking && !has("prefix") {
		// CLIENT CACHING is about the next command on one node, and does not survive
		// a redirect. Tracking every read only sends some needless invalidations.
		args = slices.DeleteFunc(args, func(a string) bool { return strings.EqualFold(a, "optin") || strings.EqualFold(a, "optout") })
		cmd.Command = &resp.Command{Raw: upstream.AppendCommand(nil, args...), Args: cmd.Args}
	}

	home, err := s.openHome()
	if err != nil {
		s.say(unreachableError(s.env.Topology.Map(), Home(s.env.Topology.Map()), err))
		return nil
	}
	replies, err := home.exchange(cmd.Raw, 1, s.env.MaxHeld)
	if err != nil {
		return err
	}
	if s.say(replies[0]); resp.IsError(replies[0]) {
		if cmd.Spec.Effect == command.Hello && upstream.MayHaveLoggedIn(cmd.Args, replies[0]) {
			return s.undoLogin(home)
		}
		return nil
	}
	before := s.scope
	s.remember(cmd, args)
	if s.scope.User != before.User || s.scope.Password != before.Password {
		if err = s.logInSubscribers(); err != nil {
			return err
		}
	}
	s.eachLink(commandRole, func(l *link) {
		if l != home && err == nil {
			err = s.repeatOn(l, cmd.Raw)
		}
	})
	if err == nil && isTracking && has("bcast") {
		return s.linkToAll(commandRole, func(*link) error { return nil })
	}
	return err
}

// undoLogin replaces the home link with one in the state of the others.
func (s *Session) undoLogin(home *link) error {
	if s.setup["client|tracking"] != nil {
		return ErrLost
	}
	s.drop(home)
	_, err := s.openHome()
	return err
}

func (s *Session) remember(cmd Command, args []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch effect := cmd.Spec.Effect; {
	case effect == command.Auth, effect == command.Hello, effect == command.Select:
		if s.scope.Apply(effect, cmd.Args); effect == command.Hello {
			s.settings = s.settings.With(cmd.Args)
		}
	case upstream.IsSetting(cmd.Spec.Name):
		s.settings = s.settings.With(cmd.Args)
	case effect == command.Tracking && strings.EqualFold(args[2], "off"):
		delete(s.setup, cmd.Spec.Name)
	default:
		s.setup[cmd.Spec.Name] = args
	}
	s.tracking = s.setup["client|tracking"] != nil
}

// repeatOn brings a link into the client's new state, or gets rid of it.
func (s *Session) repeatOn(l *link, request []byte) error {
	if s.setup["client|tracking"] == nil && l != s.txn.watchLink {
		s.drop(l) // cheaper than a round trip, and it is opened again if needed
		return nil
	}
	replies, err := l.exchange(request, 1, s.env.MaxHeld)
	if err == nil && resp.IsError(replies[0]) {
		return ErrLost
	}
	return err
}

func (s *Session) reset(cmd Command) error {
	if len(cmd.Args) > 1 {
		return s.sayError("ERR wrong number of arguments for 'reset' command")
	}
	for role := range monitorRole + 1 {
		s.eachLink(role, s.drop)
	}
	s.mu.Lock()
	s.scope, s.tracking, s.monitoring, s.subs = upstream.Scope{}, false, false, subscriptions{covering: s.subs.covering}
	s.mu.Unlock()
	clear(s.setup)
	s.settings, s.txn = s.settings.AfterReset(), transaction{}
	s.say([]byte("+RESET\r\n"))
	_, err := s.openHome()
	return err
}
