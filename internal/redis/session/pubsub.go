package session

import (
	"bytes"
	"slices"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
)

// Subscriptions counts what one connection is subscribed to. The counts come from
// Redis's confirmations, so no channel names are kept.
type Subscriptions struct{ Channels, Patterns, Shards int }

// Any reports whether there is one.
func (s Subscriptions) Any() bool { return s != Subscriptions{} }

// Classify tells from the start of a frame whether it is a push, and not the
// reply to the next command, and which change of subscription it confirms. In
// RESP2 a push is an array, but a subscriber's only other array is PING's.
func (s Subscriptions) Classify(start []byte, resp3 bool, next command.Effect) (push bool, confirm command.Effect) {
	inPubSub := start[0] == '*' && !resp3 && (s.Any() || next.ChangesSubscriptions())
	if start[0] != '>' && !inPubSub {
		return false, command.None
	}
	kind := nthLine(start, 2)
	if string(kind) == "pong" {
		return !inPubSub, command.None
	}
	if effect := command.Lookup([][]byte{kind}).Effect; effect.ChangesSubscriptions() {
		return true, effect // a confirmation is named after its command
	}
	return true, command.None
}

// Confirm applies the count at the end of a confirmation, which for channels
// and patterns is of both. It returns how many of the confirmed kind there are.
func (s *Subscriptions) Confirm(confirm command.Effect, end []byte) int {
	count, _ := resp.Integer(end[max(bytes.LastIndexByte(end, ':'), 0):])
	switch confirm {
	case command.Subscribe, command.Unsubscribe:
		s.Channels = int(count) - s.Patterns
		return s.Channels
	case command.PSubscribe, command.PUnsubscribe:
		s.Patterns = int(count) - s.Channels
		return s.Patterns
	}
	s.Shards = int(count)
	return s.Shards
}

// keyspacePrefixes start the channels of keyspace notifications.
var keyspacePrefixes = [...]string{
	"__keyspace@", "__keyevent@", "__subkeyspace@", "__subkeyevent@", "__subkeyspaceitem@", "__subkeyspaceevent@",
}

// MayBeKeyspace reports whether a channel or pattern can have keyspace notifications.
func MayBeKeyspace(name []byte, pattern bool) bool {
	wild := -1
	if pattern {
		wild = bytes.IndexAny(name, `*?[\`)
	}
	return slices.ContainsFunc(keyspacePrefixes[:], func(prefix string) bool {
		return bytes.HasPrefix(name, []byte(prefix)) || wild >= 0 && bytes.HasPrefix([]byte(prefix), name[:wild])
	})
}

// IsPublished reports whether a push is a message that PUBLISH has sent to every node
// of a cluster, and not a node's own keyspace notification.
func IsPublished(start []byte) bool {
	_, rest, _ := bytes.Cut(start, []byte("\r\n"))
	switch string(nthLine(start, 2)) {
	case "pmessage":
		rest = rest[len(resp.First(rest)):]
	case "message":
	default:
		return false
	}
	_, channel, _ := bytes.Cut(rest[len(resp.First(rest)):], []byte("\r\n"))
	return !MayBeKeyspace(channel, false)
}

func nthLine(frame []byte, n int) (line []byte) {
	for range n + 1 {
		line, frame, _ = bytes.Cut(frame, []byte("\r\n"))
	}
	return line
}
