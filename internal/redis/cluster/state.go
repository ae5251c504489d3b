package cluster

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
)

func hasWord(args [][]byte, word string) bool {
	return slices.ContainsFunc(args, func(arg []byte) bool { return bytes.EqualFold(arg, []byte(word)) })
}

// Adapt returns what a command must become on a cluster, or nil if it stays as it is.
//
// CLIENT CACHING is about the next command on one node, and does not survive a redirect.
// So OPTIN and OPTOUT are left out: tracking every read only sends some needless invalidations.
func Adapt(spec *command.Spec, args [][]byte) []string {
	if spec.Effect != command.Tracking || hasWord(args, "prefix") {
		return nil
	}
	return slices.DeleteFunc(resp.Words(args), func(word string) bool {
		return strings.EqualFold(word, "optin") || strings.EqualFold(word, "optout")
	})
}

// setState runs a command at home, and then on the other connections that have state to keep.
// The rest are closed, which is cheaper than a round trip.
func (s *Session) setState(cmd Command) ([]byte, error) {
	effect, home := cmd.Spec.Effect, s.Conn.Home()
	if effect == command.Tracking && hasWord(cmd.Args, "redirect") {
		return errorReply("ERR tracking cannot be redirected on a cluster through heatsink; use RESP3")
	}
	if effect == command.Tracking && hasWord(cmd.Args, "bcast") {
		replies, err := s.Conn.AskEach(s.coverAll(), []byte(harmless))
		if failure := resp.FirstError(replies); err != nil || failure != nil && !resp.HasPrefix(failure, "-NOPERM") {
			return failure, err
		}
	}
	reply, err := s.ask(cmd)
	switch {
	case err != nil:
		return nil, err
	case resp.IsError(reply) && effect == command.Hello && session.MayHaveLoggedIn(cmd.Args, reply):
		if s.State.Tracking() || s.State.Subscribed {
			return reply, errHangUp
		}
		s.Conn.Drop(home) // the next has the login of the others
		return reply, nil
	case resp.IsError(reply):
		return reply, nil
	case effect == command.Reset:
		s.txn, s.covered = transaction{}, nil
	}
	home = s.Conn.Home()
	keeps := s.nodesWith(func(own backend.Dedicated) bool {
		hasState := effect == command.Tracking || s.State.Tracking() || own.Subscriptions.Any() || own.Monitors || own.ID == s.txn.watching.ID
		if own.Node != home && (!hasState || effect == command.Reset) {
			s.Conn.Drop(own.Node)
			return false
		}
		return own.Node != home
	})
	replies, err := s.Conn.AskEach(keeps, cmd.Raw)
	if resp.FirstError(replies) != nil {
		err = errHangUp
	}
	return reply, err
}

// acceptUnused answers a command that would let a node serve what it should
// redirect. READWRITE, which changes nothing, gets what Redis says to a login.
func (s *Session) acceptUnused(cmd Command) ([]byte, error) {
	if len(cmd.Args) == 1 {
		cmd.Command = resp.NewCommand("READWRITE")
	}
	reply, err := s.ask(cmd)
	if resp.HasPrefix(reply, "-NOPERM") {
		reply = []byte(replyOK)
	}
	return reply, err
}

// acceptCaching has nothing to do, as every read of a tracking client is tracked.
func (s *Session) acceptCaching(cmd Command) ([]byte, error) {
	if s.State.Tracking() {
		return []byte(replyOK), nil
	}
	return s.ask(cmd)
}

// monitor shows the commands of all primaries.
func (s *Session) monitor(cmd Command) ([]byte, error) {
	monitors := func(own backend.Dedicated) bool { return own.Monitors }
	if len(cmd.Args) > 1 {
		return s.ask(cmd) // for Redis's own error
	}
	if s.nodesWith(monitors) != nil {
		return nil, nil // Redis says nothing either
	}
	replies, err := s.Conn.AskEach(s.coverAll(), cmd.Raw)
	if replies == nil {
		return nil, cmp.Or(err, errHangUp)
	}
	if resp.FirstError(replies) != nil && s.nodesWith(monitors) != nil {
		err = errHangUp
	}
	return resp.Agreed(replies), err
}
