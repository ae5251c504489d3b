package cluster

import (
	"cmp"
	"strings"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

// handler carries out a command by itself, when all before it are done.
type handler func(*Session, Command) error

// NeedsSession reports whether a command is more than a Router can carry.
func NeedsSession(spec *command.Spec) bool { return handlerOf(spec) != nil }

// handlerOf returns nil for a command that only has to be routed.
func handlerOf(spec *command.Spec) handler {
	switch spec.Name {
	case "keys", "pubsub|shardchannels":
		return everywhere(concatenated)
	case "dbsize":
		return everywhere(summed)
	case "pubsub|shardnumsub":
		return everywhere(greatest)
	case "script|exists":
		return everywhere(allHave)
	case "script|kill", "function|kill":
		return everywhere(anySuccess)
	case "flushall", "flushdb", "script|load", "script|flush",
		"function|load", "function|delete", "function|flush", "function|restore",
		"config|set", "config|resetstat", "config|rewrite", "acl|setuser", "acl|deluser", "acl|load", "acl|save":
		return everywhere(firstReply)
	case "scan":
		return (*Session).scan
	case "clusterscan":
		return (*Session).clusterScan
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
	case "shutdown", "failover", "replicaof", "slaveof":
		return (*Session).refuse
	}
	if spec.Flags.Has(command.Own) {
		return handlerOfOwn(spec)
	}
	return nil
}

func handlerOfOwn(spec *command.Spec) handler {
	switch spec.Effect {
	case command.Auth, command.Hello, command.Select, command.Tracking, command.NoTouch, command.Sticky:
		return (*Session).setState
	case command.Reset:
		return (*Session).reset
	case command.Quit:
		return (*Session).quit
	case command.Multi:
		return (*Session).multi
	case command.Watch:
		return (*Session).watch
	case command.Unwatch:
		return (*Session).unwatch
	case command.Subscribe, command.PSubscribe, command.Unsubscribe, command.PUnsubscribe:
		return (*Session).changeSubscriptions
	case command.SSubscribe, command.SUnsubscribe:
		return (*Session).changeShardSubscriptions
	case command.Wait, command.WaitAOF:
		return (*Session).wait
	case command.Takeover:
		return (*Session).refuse
	}
	switch {
	case upstream.IsSetting(spec.Name):
		return (*Session).setState
	case strings.HasPrefix(spec.Name, "cluster|"):
		return (*Session).refuse
	case spec.Flags.Has(command.Blocking):
		return (*Session).block
	}
	return nil
}

func (s *Session) refuse(cmd Command) error {
	return s.sayError("ERR '" + cmd.Spec.Name + "' is about one node of the cluster; send it to that node, not through heatsink")
}

func (s *Session) quit(Command) error {
	s.say([]byte(replyOK))
	return errQuit
}

// acceptUnused answers a command that would let a node serve what it should
// redirect. READWRITE, which changes nothing, gets what Redis says to a login.
func (s *Session) acceptUnused(cmd Command) error {
	if len(cmd.Args) == 1 {
		cmd.Command = &resp.Command{Raw: upstream.AppendCommand(nil, "READWRITE"), Args: cmd.Args}
	}
	reply, err := s.ask(cmd)
	if resp.HasPrefix(reply, "-NOPERM") {
		reply = []byte(replyOK)
	}
	s.say(reply)
	return err
}

// acceptCaching has nothing to do, as every read of a tracking client is tracked.
func (s *Session) acceptCaching(cmd Command) error {
	if s.setup["client|tracking"] != nil {
		s.say([]byte(replyOK))
		return nil
	}
	s.router.Add(cmd)
	return nil
}

// monitor shows the commands of all primaries.
func (s *Session) monitor(cmd Command) error {
	if len(cmd.Args) > 1 {
		s.router.Add(cmd) // for Redis's own error
		return nil
	}
	if s.monitoring {
		return nil // Redis says nothing either
	}
	s.holdPushes()
	defer s.emit()
	var replies [][]byte
	err := s.linkToAll(monitorRole, func(l *link) error {
		reply, err := l.exchange(cmd.Raw, 1, s.env.MaxHeld)
		replies = append(replies, reply...)
		return err
	})
	if err != nil || replies == nil {
		return cmp.Or(err, errUnserved)
	}
	s.say(firstReply(replies))
	refused := firstError(replies) != nil
	if refused {
		s.eachLink(monitorRole, s.drop)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.monitoring = !refused
	return nil
}
