package cluster

import (
	"context"

	"heatsink/internal/clock"
	"heatsink/internal/redis/upstream"
)

// block runs a command that may wait for long. The client's leaving ends it.
func (s *Session) block(cmd Command) error {
	s.router.Add(cmd)
	return s.runBlocking(s.say)
}

func (s *Session) runBlocking(deliver func([]byte)) error {
	s.emit()
	for i := range s.router.parts {
		s.router.parts[i].write = true // so that it is not sent again
	}
	s.blocking = make(map[*link]func() bool)
	err := s.router.Run(clock.Now(), deliver)
	for l, stop := range s.blocking {
		if !stop() {
			s.drop(l)
		}
	}
	s.blocking = nil
	return err
}

// Send is the Pipe's. Behind a blocking command it also passes on the client's
// leaving, at once but never before the command. Redis then gives a reply that is
// ready, and drops a command that would wait.
func (l *link) Send(to upstream.Receiver, requests []byte, n int) error {
	s, err := l.session, l.Pipe.Send(to, requests, n)
	if s.blocking != nil && s.blocking[l] == nil {
		s.blocking[l] = context.AfterFunc(s.parted, func() {
			s.forget(l)
			l.CloseWrite()
		})
	}
	return err
}
