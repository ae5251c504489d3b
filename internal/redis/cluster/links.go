package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
)

// role is what a Session's connection to a node is for.
type role uint8

const (
	commandRole role = iota
	subscriberRole
	monitorRole
)

type linkID struct {
	node *upstream.Node
	role role
}

// link is a Session's connection to one node.
type link struct {
	*upstream.Pipe
	linkID
	session *Session

	frame []byte // the pieces so far of a push; the Pipe's goroutine only

	// Guarded by the Session's mutex.
	dropped bool   // the Session closed it on purpose
	refusal []byte // the error that a subscriber's latest command got
}

func (s *Session) commandLink(node *upstream.Node) (Link, error) {
	l, err := s.link(node, commandRole)
	if err != nil {
		return nil, err
	}
	return l, nil
}

// link returns the connection to a node, and opens it in the client's state if
// there is none.
func (s *Session) link(node *upstream.Node, role role) (*link, error) {
	if node == nil {
		return nil, errUnserved
	}
	id := linkID{node, role}
	s.mu.Lock()
	l := s.links[id]
	s.mu.Unlock()
	if l != nil {
		return l, nil
	}
	if err := s.closed.Err(); err != nil {
		return nil, err
	}
	if err := node.RecentFailure(); err != nil {
		return nil, err
	}

	l = &link{linkID: id, session: s}
	private := upstream.Private{Scope: s.scope, OnPush: func(piece resp.Piece) { s.hear(l, piece) }}
	switch role {
	case commandRole:
		private.Settings = s.settings
		private.Setup = slices.Collect(maps.Values(s.setup))
	case subscriberRole:
		private.Scope.RESP3 = true
		private.IsPush = func(start []byte) bool { return start[0] != '%' }
	case monitorRole:
		private.IsPush = func(start []byte) bool { return start[0] == '+' && start[1] != 'O' }
	}
	var err error
	if l.Pipe, err = node.OpenPrivate(s.closed, private); err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.links[id] = l
	s.mu.Unlock()
	s.running.Go(func() {
		defer context.AfterFunc(s.closed, l.Close)()
		defer node.CloseWhenRetired(l.Close)()
		_ = l.Run()
		s.lost(l)
	})
	return l, nil
}

// lost ends the Session if the link held state that the client counts on, or if
// a node that is still there closed it on purpose: CLIENT KILL, a deleted user,
// the idle timeout. Otherwise only that node's slots are affected.
func (s *Session) lost(l *link) {
	s.mu.Lock()
	if s.links[l.linkID] == l {
		delete(s.links, l.linkID)
	}
	wasHome, stateful, dropped := s.home == l, s.tracking || l.role != commandRole, l.dropped
	if wasHome {
		s.home = nil
	}
	s.mu.Unlock()

	if dropped || s.closed.Err() != nil {
		return
	}
	if stateful || wasHome && !l.node.Retired() && answers(s.closed, l.node) {
		s.hangUp()
	}
}

// answers reports whether a node is alive. A dying one can still accept a
// connection, so it must also say something.
func answers(ctx context.Context, node *upstream.Node) bool {
	pipe, err := node.OpenPrivate(ctx, upstream.Private{Setup: [][]string{{"PING"}}})
	if err == nil {
		pipe.Close()
	}
	_, refused := errors.AsType[*upstream.RefusedError](err)
	return err == nil || refused
}

// drop closes a link, and with it the state that it has.
func (s *Session) drop(l *link) {
	s.forget(l)
	l.Close()
}

// forget has a link used no more, and its end ignored.
func (s *Session) forget(l *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l.dropped = true
	if s.links[l.linkID] == l {
		delete(s.links, l.linkID)
	}
	if s.home == l {
		s.home = nil
	}
}

func (s *Session) eachLink(role role, f func(*link)) {
	s.mu.Lock()
	links := slices.Collect(maps.Values(s.links))
	s.mu.Unlock()
	for _, l := range links {
		if l.role == role {
			f(l)
		}
	}
}

// homeNode keeps a client's commands without keys on one node while that lives.
func (s *Session) homeNode(m *topology.Map) *upstream.Node {
	if l, err := s.openHome(); err == nil {
		return l.node
	}
	return Home(m)
}

func (s *Session) openHome() (l *link, err error) {
	s.mu.Lock()
	l = s.home
	s.mu.Unlock()
	if l != nil && !l.node.Retired() && l.node.Down() == nil {
		return l, nil
	}
	err = errUnserved
	for _, node := range s.primaries() {
		if l, err = s.link(node, commandRole); err == nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.links[l.linkID] == l {
				s.home = l
			}
			return l, nil
		}
		s.env.Topology.Nudge()
	}
	return nil, err
}

func (s *Session) primaries() (nodes []*upstream.Node) {
	for _, shard := range s.env.Topology.Map().Shards {
		nodes = append(nodes, shard.Primary)
	}
	return nodes
}

// coverAll ends the Session when a primary appears that it has no link to, as
// the client would miss what happens there.
func (s *Session) coverAll(role role) {
	if s.subs.covering[role] {
		return
	}
	s.subs.covering[role] = true
	covered := s.primaries()
	s.running.Go(func() {
		for tick := time.Tick(upstream.TickInterval); ; {
			select {
			case <-s.closed.Done():
				return
			case <-tick:
			}
			if slices.ContainsFunc(s.primaries(), func(n *upstream.Node) bool { return !slices.Contains(covered, n) }) {
				s.hangUp()
			}
		}
	})
}

// hear takes a piece of a push, on the link's goroutine.
func (s *Session) hear(l *link, piece resp.Piece) {
	frame := piece.Bytes
	if !piece.First || !piece.Last {
		if l.frame = append(l.frame, frame...); len(l.frame) > s.env.MaxHeld {
			l.frame = nil
			s.Close()
		}
		if !piece.Last || s.closed.Err() != nil {
			return
		}
		frame, l.frame = l.frame, nil
	}
	if l.role == subscriberRole {
		s.hearing.Lock()
		defer s.hearing.Unlock()
		frame = s.hearAsSubscriber(l, frame)
	}
	if frame != nil {
		s.push(frame)
	}
}

// exchange sends requests on one link, and waits for copies of n replies.
func (l *link) exchange(requests []byte, n, limit int) ([][]byte, error) {
	return l.begin(requests, n, limit).await(context.Background())
}

// begin is the first half of exchange.
func (l *link) begin(requests []byte, n, limit int) *leg {
	r := &Router{env: &Env{MaxHeld: limit}, arrived: make(chan struct{}, 1)}
	receiver := &leg{router: r, owed: n}
	if l.Send(receiver, requests, n) != nil {
		receiver.Fail()
	}
	return receiver
}

// await is the second half. Replies that come after ctx has ended are dropped.
func (l *leg) await(ctx context.Context) ([][]byte, error) {
	for !l.finished() {
		select {
		case <-l.router.arrived:
		case <-ctx.Done():
			l.Fail()
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.owed > 0 {
		return nil, ErrLost
	}
	return l.replies, nil
}

// linkToAll calls f with a link to each primary, and sees to it that none is missed.
func (s *Session) linkToAll(role role, f func(*link) error) error {
	s.coverAll(role)
	for _, node := range s.primaries() {
		l, err := s.link(node, role)
		if err == nil {
			err = f(l)
		}
		if err != nil {
			s.say(unreachableError(s.env.Topology.Map(), node, err))
			return err
		}
	}
	return nil
}
