package cluster

import (
	"bytes"
	"slices"

	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
	"heatsink/internal/redis/upstream"
)

// A message reaches every node, so the client's home has all its channels and patterns.
// Keyspace notifications stay on their node, so the other primaries are subscribed for those
// alone. A shard channel is subscribed where its slot is.

// restricts reports whether a RESP2 subscriber's state decides the reply. Not every node knows of it.
func (s *Session) restricts(spec *command.Spec) bool {
	return s.State.Subscribed && !s.State.Scope.RESP3 && spec.Effect != command.Reset && !spec.Effect.ChangesSubscriptions()
}

func (s *Session) answerSubscriber(cmd Command) ([]byte, error) {
	if cmd.Spec.Name != "ping" || len(cmd.Args) > 2 {
		return errorReply("ERR Can't execute '" + cmd.Spec.Name +
			"': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context")
	}
	if err := s.catchUp(); err != nil {
		return nil, err
	}
	return s.write().array(2).text("pong").text(string(bytes.Join(cmd.Args[1:], nil))).reply, nil
}

func (s *Session) ping(cmd Command) ([]byte, error) {
	if err := s.catchUp(); err != nil {
		return nil, err
	}
	return s.ask(cmd)
}

// catchUp passes on the pushes that the nodes have sent so far. It precedes a PING,
// whose reply then shows that they are alive, and that nothing is still on its way.
func (s *Session) catchUp() error {
	_, err := s.Conn.AskEach(s.nodesWith(func(own backend.Dedicated) bool { return own.Subscriptions.Any() || s.State.Tracking() }), []byte(harmless))
	return err
}

func (s *Session) changeSubscriptions(cmd Command) ([]byte, error) {
	var others []*upstream.Node
	effect, home := cmd.Spec.Effect, s.Conn.Home()
	if effect == command.Unsubscribe || effect == command.PUnsubscribe {
		others = s.nodesWith(func(own backend.Dedicated) bool { return own.Subscriptions.Channels+own.Subscriptions.Patterns > 0 })
	} else if slices.ContainsFunc(cmd.Args[1:], func(name []byte) bool { return session.MayBeKeyspace(name, effect == command.PSubscribe) }) {
		others = s.coverAll()
	}
	// The others go first, so that the confirmation holds for all.
	replies, err := s.Conn.AskEach(slices.DeleteFunc(others, func(n *upstream.Node) bool { return n == home }), cmd.Raw)
	if failure := resp.FirstError(replies); err != nil || failure != nil && !resp.HasPrefix(failure, "-NO") {
		return failure, errHangUp
	}
	return s.ask(cmd)
}

func (s *Session) changeShardSubscriptions(cmd Command) (reply []byte, err error) {
	nodes := s.nodesWith(func(own backend.Dedicated) bool { return own.Subscriptions.Shards > 0 })
	if len(cmd.Args) > 1 || cmd.Spec.Effect == command.SSubscribe || nodes == nil {
		return s.ask(cmd)
	}
	for _, node := range nodes { // in turn, so that the counts fall one by one
		confirmations, err := s.askAt(node, cmd.Raw)
		if reply = append(reply, confirmations...); err != nil || resp.IsError(confirmations) {
			return reply, err
		}
	}
	return reply, nil
}
