package cluster

import (
	"bytes"
	"maps"
	"slices"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
)

const (
	// maxNames bounds a client's shard subscriptions, and those that may match
	// keyspace notifications. More are refused.
	maxNames = 1 << 16
	// marker follows a subscriber's command. Its reply is the one map on such a
	// link, and shows that all the confirmations are in.
	marker = "*1\r\n$5\r\nHELLO\r\n"
)

// keyspacePrefixes start the channels of keyspace notifications.
var keyspacePrefixes = [...]string{
	"__keyspace@", "__keyevent@", "__subkeyspace@", "__subkeyevent@", "__subkeyspaceitem@", "__subkeyspaceevent@",
}

// subscriptions is a client's pub/sub state. It has links of its own, which speak
// RESP3 whatever the client does.
//
// A message reaches every node, so one link, the hub, has all channels and
// patterns. Keyspace notifications stay on their node, so the other primaries are
// subscribed for those alone. A shard channel is subscribed where its slot is.
type subscriptions struct {
	hub    *link
	count  int64 // channels and patterns
	shards map[string]*link
	// events is what the hub has confirmed and may match a notification. The other
	// nodes' messages pass only for these, so that none precedes its confirmation.
	events map[subscription]bool

	covering [monitorRole + 1]bool // see coverAll; the goroutine of Run only
}

type subscription struct {
	name    string
	pattern bool
}

func (s *subscriptions) any() bool { return s.count > 0 || len(s.shards) > 0 }

// restricted reports whether a RESP2 subscriber's state decides the reply.
func (s *Session) restricted(cmd Command) bool {
	switch effect := cmd.Spec.Effect; {
	case s.scope.RESP3, effect == command.Quit, effect == command.Reset:
		return false
	case effect.ChangesSubscriptions():
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.subs.any()
}

func (s *Session) answerSubscriber(cmd Command) error {
	if cmd.Spec.Name != "ping" || len(cmd.Args) > 2 {
		return s.sayError("ERR Can't execute '" + cmd.Spec.Name +
			"': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context")
	}
	s.write().array(2).text("pong").text(string(bytes.Join(cmd.Args[1:], nil)))
	return nil
}

// tell runs a subscriber's command on a link, and returns its error reply if any.
func (s *Session) tell(l *link, request []byte) (refusal []byte, err error) {
	s.emit()
	_, err = l.exchange(slices.Concat(request, []byte(marker)), 1, s.env.MaxHeld)
	s.mu.Lock()
	defer s.mu.Unlock()
	refusal, l.refusal = l.refusal, nil
	return refusal, err
}

// catchUp passes on the pushes that the nodes have sent so far. It precedes a PING,
// whose reply then shows that they are alive, and that nothing is still on its way.
func (s *Session) catchUp() (err error) {
	s.mu.Lock()
	subscribed, tracking := s.subs.any(), s.tracking
	s.mu.Unlock()
	if !subscribed && !tracking {
		return nil
	}
	if err = s.flush(); err != nil {
		return err
	}
	s.emit()
	s.eachLink(subscriberRole, func(l *link) {
		if err == nil {
			_, err = s.tell(l, nil)
		}
	})
	s.eachLink(commandRole, func(l *link) {
		if err == nil && tracking {
			_, err = l.exchange([]byte(harmless), 1, s.env.MaxHeld)
		}
	})
	return err
}

// logInSubscribers has the client's new user decide what it may subscribe to.
func (s *Session) logInSubscribers() (err error) {
	login := upstream.AppendCommand(nil, "AUTH", s.scope.User, s.scope.Password)
	s.eachLink(subscriberRole, func(l *link) {
		if refusal, lost := s.tell(l, login); refusal != nil || lost != nil {
			err = ErrLost
		}
	})
	return err
}

// hub returns nil if it has answered the client with the reason.
func (s *Session) hub() *link {
	if s.subs.hub != nil {
		return s.subs.hub
	}
	m := s.env.Topology.Map()
	node := s.homeNode(m)
	l, err := s.link(node, subscriberRole)
	if err != nil {
		s.say(subscriberError(m, node, err))
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subs.hub = l
	return l
}

func subscriberError(m *topology.Map, node *upstream.Node, err error) []byte {
	reply := unreachableError(m, node, err)
	if resp.HasPrefix(reply, "-NOAUTH") { // in HELLO's words
		return upstream.NoAuthReply()
	}
	return reply
}

func (s *Session) changeSubscriptions(cmd Command) error {
	hub := s.hub()
	if hub == nil {
		return nil
	}
	// The others go first, so that the confirmation holds for all.
	var err error
	onOther := func(l *link) (err error) {
		if l != hub {
			_, err = s.tell(l, cmd.Raw)
		}
		return err
	}
	if effect := cmd.Spec.Effect; effect == command.Unsubscribe || effect == command.PUnsubscribe {
		s.eachLink(subscriberRole, func(l *link) { _ = onOther(l) }) // a lost one ends the Session anyway
	} else if slices.ContainsFunc(cmd.Args[1:], func(name []byte) bool { return mayBeKeyspace(name, effect == command.PSubscribe) }) {
		s.mu.Lock()
		had := len(s.subs.events)
		s.mu.Unlock()
		if had+len(cmd.Args)-1 > maxNames {
			return s.sayError("ERR too many subscriptions to keyspace events for heatsink")
		}
		err = s.linkToAll(subscriberRole, onOther)
	}
	if err != nil {
		return err
	}
	refusal, err := s.tell(hub, cmd.Raw)
	s.say(refusal)
	return err
}

func mayBeKeyspace(name []byte, pattern bool) bool {
	wild := -1
	if pattern {
		wild = bytes.IndexAny(name, `*?[\`)
	}
	return slices.ContainsFunc(keyspacePrefixes[:], func(prefix string) bool {
		return bytes.HasPrefix(name, []byte(prefix)) || wild >= 0 && bytes.HasPrefix([]byte(prefix), name[:wild])
	})
}

func (s *Session) changeShardSubscriptions(cmd Command) error {
	s.mu.Lock()
	subscribed := slices.Collect(maps.Values(s.subs.shards))
	s.mu.Unlock()
	switch {
	case cmd.Spec.Effect == command.SSubscribe && len(subscribed)+len(cmd.Args)-1 > maxNames:
		return s.sayError("ERR too many shard subscriptions for heatsink")
	case len(cmd.Args) > 1:
		return s.tellSlot(topology.Slot(cmd.Args[1]), cmd.Raw)
	case len(subscribed) == 0 || cmd.Spec.Effect == command.SSubscribe:
		if subscribed = []*link{s.hub()}; subscribed[0] == nil {
			return nil
		}
	}
	told := make(map[*link]bool)
	for _, l := range subscribed {
		if !told[l] {
			told[l] = true
			refusal, err := s.tell(l, cmd.Raw)
			if s.say(refusal); err != nil || refusal != nil {
				return err
			}
		}
	}
	return nil
}

// tellSlot is tell for the primary of a slot, wherever that has gone.
func (s *Session) tellSlot(slot int, request []byte) error {
	p := part{slot: slot}
	for patience := (patience{}); !patience.over(); patience.wait() {
		m := s.env.Topology.Map()
		node := s.router.nodeFor(m, &p)
		l, err := s.link(node, subscriberRole)
		if err != nil {
			s.say(subscriberError(m, node, err))
			return nil
		}
		refusal, err := s.tell(l, request)
		if refusal == nil {
			return err
		}
		next, again := s.env.turnedAway(node, slot, false, refusal)
		if p.node = next.node; !again {
			s.say(refusal)
			return err
		}
	}
	return s.sayError(unsettledError)
}

// hearAsSubscriber returns what the client gets of a frame on a subscriber's
// link, or nil.
func (s *Session) hearAsSubscriber(l *link, frame []byte) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if resp.IsError(frame) {
		l.refusal = bytes.Clone(frame)
		return nil
	}
	// The values are bulk strings and integers, apart from a null name.
	null := bytes.Count(frame, []byte("\n")) == 5 && bytes.Contains(frame, []byte("\r\n_\r\n:"))
	plain := slices.Concat([]byte("*"), frame[1:])
	if null {
		plain = bytes.Replace(plain, []byte("\r\n_\r\n"), []byte("\r\n$-1\r\n"), 1)
	}
	var values []redcon.RESP
	_, array := redcon.ReadNextRESP(plain)
	array.ForEach(func(value redcon.RESP) bool { values = append(values, value); return true })
	if len(values) < 3 || l.dropped {
		return nil
	}
	if !s.scope.RESP3 {
		frame = plain
	}

	switch kind, last := string(values[0].Data), values[len(values)-1]; kind {
	case "smessage":
	case "message", "pmessage":
		if channel := values[len(values)-2].Data; l != s.subs.hub &&
			(!mayBeKeyspace(channel, false) || !s.subs.events[subscription{string(values[1].Data), kind == "pmessage"}]) {
			return nil
		}
	case "ssubscribe", "sunsubscribe":
		s.subs.confirmShard(l, string(values[1].Data), kind == "ssubscribe")
		return redcon.AppendInt(slices.Clip(frame[:len(frame)-len(last.Raw)]), int64(len(s.subs.shards)))
	default:
		if l != s.subs.hub {
			return nil
		}
		s.subs.count = last.Int()
		s.subs.confirmEvents(kind, values[1].Data)
	}
	return frame
}

func (s *subscriptions) confirmEvents(kind string, name []byte) {
	pattern := kind == "psubscribe" || kind == "punsubscribe"
	switch {
	case !mayBeKeyspace(name, pattern):
	case kind == "unsubscribe", kind == "punsubscribe":
		delete(s.events, subscription{string(name), pattern})
	case s.events == nil:
		s.events = map[subscription]bool{{string(name), pattern}: true}
	default:
		s.events[subscription{string(name), pattern}] = true
	}
}

func (s *subscriptions) confirmShard(l *link, channel string, subscribed bool) {
	if !subscribed {
		delete(s.shards, channel)
		return
	}
	if s.shards == nil {
		s.shards = make(map[string]*link)
	}
	s.shards[channel] = l
}
