// Package cluster makes many Redis nodes answer as one that owns every slot.
//
// The backend routes whatever goes to one node. A Session carries out the rest: commands
// that cover all primaries or describe them, connection state, subscriptions, and
// transactions, whose node is not known when they begin. It has no connection of its own.
//
// A Session runs on the goroutine that reads its client's commands, under that client's
// mutex, and when the client has nothing else outstanding.
package cluster

import (
	"errors"
	"slices"
	"strings"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
)

const replyOK = "+OK\r\n"

var errHangUp = errors.New("the client is to be closed")

// Command is a client's command. Its bytes are borrowed.
type Command struct {
	*resp.Command
	Spec *command.Spec
	Keys []command.Key
}

// Session is what one client has on a cluster besides its backend.Conn.
type Session struct {
	Backend  *backend.Backend
	Topology *topology.Topology
	Conn     *backend.Conn
	State    *session.State
	Announce string // the address that the client is told this node has

	txn     transaction
	covered []*upstream.Node // the primaries that the client listens to, if it must hear all
}

// handler returns a command's reply. With an error, the client is closed after any reply.
type handler func(*Session, Command) ([]byte, error)

// Handles reports whether a command needs more than routing, in any state.
func Handles(spec *command.Spec) bool { return handlerOf(spec) != nil }

// Takes reports whether a command is for Serve.
func (s *Session) Takes(spec *command.Spec) bool {
	listens := s.State.Subscribed || s.State.Tracking()
	return s.txn.open || Handles(spec) || spec.Effect == command.Multi || listens && spec.Name == "ping" || s.restricts(spec)
}

// InTransaction reports whether Serve is taking commands that follow a MULTI.
func (s *Session) InTransaction() bool { return s.txn.open }

// Serve carries out a command, and calls answer with its reply, which is owned. In a
// transaction that may happen in a later call, or in Flush. With an error, the client must be
// closed, and some answers may never come.
func (s *Session) Serve(cmd Command, answer func(reply []byte)) error {
	if t := &s.txn; t.open && t.answered == 0 && !t.takesAsItIs(cmd) || t.open && cmd.Spec.Effect == command.Reset {
		if err := s.Flush(); err != nil { // Redis may yet refuse the MULTI
			return err
		}
	}
	handle := handlerOf(cmd.Spec)
	switch effect := cmd.Spec.Effect; {
	case s.txn.open && effect != command.Reset:
		return s.queue(cmd, answer)
	case s.restricts(cmd.Spec):
		handle = (*Session).answerSubscriber
	case effect == command.Multi && len(cmd.Args) == 1:
		s.txn.open = true
		s.txn.add(cmd.Raw, "", answer)
		return nil
	case cmd.Spec.Name == "ping":
		handle = (*Session).ping
	case handle == nil:
		handle = (*Session).ask
	}
	reply, err := handle(s, cmd)
	if reply != nil || err == nil {
		answer(reply)
	}
	return err
}

// handlerOf returns nil for a command that only has to be routed.
func handlerOf(spec *command.Spec) handler {
	if len(spec.Name) <= len("set") { // the commonest, and none is below
		return nil
	}
	switch spec.Name {
	case "keys", "pubsub|shardchannels":
		return everywhere(resp.Concatenated)
	case "dbsize":
		return everywhere(resp.Sum)
	case "pubsub|shardnumsub":
		return everywhere(resp.Greatest)
	case "script|exists":
		return everywhere(resp.Least)
	case "script|kill", "function|kill":
		return everywhere(anySuccess)
	case "flushall", "flushdb", "script|load", "script|flush",
		"function|load", "function|delete", "function|flush", "function|restore",
		"config|set", "config|resetstat", "config|rewrite", "acl|setuser", "acl|deluser", "acl|load", "acl|save":
		return everywhere(resp.Agreed)
	case "scan":
		return (*Session).scan
	case "randomkey":
		return (*Session).randomKey
	case "info", "role", "cluster|info", "cluster|myid", "cluster|myshardid", "cluster|nodes", "cluster|slots",
		"cluster|shards", "cluster|replicas", "cluster|slaves", "cluster|links":
		return (*Session).describeSelf
	case "cluster|keyslot", "cluster|countkeysinslot", "cluster|getkeysinslot", "cluster|help":
		return nil
	case "readonly", "readwrite", "asking":
		return (*Session).acceptUnused
	case "client|caching":
		return (*Session).acceptCaching
	case "monitor":
		return (*Session).monitor
	case "post", "host:":
		// Redis hangs up on an HTTP request, so that its body is not run. The other nodes would not know.
		return func(*Session, Command) ([]byte, error) { return nil, errHangUp }
	case "shutdown", "failover", "replicaof", "slaveof":
		return (*Session).refuse
	}
	switch effect := spec.Effect; {
	case !spec.Flags.Has(command.Own):
	case session.Replays(spec):
		return (*Session).setState
	case effect == command.Watch:
		return (*Session).watch
	case effect == command.Unwatch:
		return (*Session).unwatch
	case effect == command.SSubscribe, effect == command.SUnsubscribe:
		return (*Session).changeShardSubscriptions
	case effect.ChangesSubscriptions():
		return (*Session).changeSubscriptions
	case effect == command.Takeover, strings.HasPrefix(spec.Name, "cluster|"):
		return (*Session).refuse
	}
	return nil
}

// ask runs one command where its keys are, or at home.
func (s *Session) ask(cmd Command) ([]byte, error) { return s.askAt(nil, cmd.Raw) }

func (s *Session) askAt(node *upstream.Node, request []byte) ([]byte, error) {
	call := s.Conn.CallAt(node, request)
	err := s.Conn.Do(0, call)
	return call.Reply, err
}

func (s *Session) primaries() []*upstream.Node { return backend.Primaries(s.Topology.Map()) }

// nodesWith returns those to which the client has a connection of some kind.
func (s *Session) nodesWith(has func(backend.Dedicated) bool) (nodes []*upstream.Node) {
	for _, own := range s.Conn.Dedicated() {
		if has(own) {
			nodes = append(nodes, own.Node)
		}
	}
	return nodes
}

// coverAll returns the primaries, for a client that must hear each of them from now on.
func (s *Session) coverAll() []*upstream.Node {
	if s.covered == nil {
		s.covered = s.primaries()
	}
	return s.primaries()
}

// MissesANode reports whether a primary has appeared that the client should hear, and does not.
func (s *Session) MissesANode() bool {
	return s.covered != nil && slices.ContainsFunc(s.primaries(), func(n *upstream.Node) bool { return !slices.Contains(s.covered, n) })
}

func errorReply(text string) ([]byte, error) { return redcon.AppendError(nil, text), nil }

func (s *Session) refuse(cmd Command) ([]byte, error) {
	return errorReply("ERR '" + cmd.Spec.Name + "' is about one node of the cluster; send it to that node, not through heatsink")
}
