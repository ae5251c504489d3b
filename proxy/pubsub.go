package proxy

import (
	"bytes"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
)

// subscriptions counts what a connection is subscribed to. The counts come from
// Redis's confirmations, so no channel names are kept.
type subscriptions struct{ channels, patterns, shards int }

func (s subscriptions) subscribed() bool { return s != subscriptions{} }

// classify tells from the start of a frame whether it is a push, and not the
// reply to the next command, and which change of subscription it confirms. In
// RESP2 a push is an array, but a subscriber's only other array is PING's.
func (s *session) classify(start []byte, next command.Effect) (push bool, confirm command.Effect) {
	inPubSub := start[0] == '*' && !s.scope.RESP3 && (s.subscribed() || next.ChangesSubscriptions())
	if start[0] != '>' && !inPubSub {
		return false, command.None
	}
	switch string(nthLine(start, 2)) {
	case "pong":
		return !inPubSub, command.None
	case "subscribe":
		confirm = command.Subscribe
	case "psubscribe":
		confirm = command.PSubscribe
	case "ssubscribe":
		confirm = command.SSubscribe
	case "unsubscribe":
		confirm = command.Unsubscribe
	case "punsubscribe":
		confirm = command.PUnsubscribe
	case "sunsubscribe":
		confirm = command.SUnsubscribe
	}
	return true, confirm
}

// confirmed applies the count at the end of a confirmation, which for channels
// and patterns is of both. It returns how many of the confirmed kind there are.
func (s *subscriptions) confirmed(confirm command.Effect, end []byte) int {
	count, _ := resp.Integer(end[max(bytes.LastIndexByte(end, ':'), 0):])
	switch confirm {
	case command.Subscribe, command.Unsubscribe:
		s.channels = int(count) - s.patterns
		return s.channels
	case command.PSubscribe, command.PUnsubscribe:
		s.patterns = int(count) - s.channels
		return s.patterns
	}
	s.shards = int(count)
	return s.shards
}

func nthLine(frame []byte, n int) (line []byte) {
	for range n + 1 {
		line, frame, _ = bytes.Cut(frame, []byte("\r\n"))
	}
	return line
}
