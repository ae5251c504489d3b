package cluster

import (
	"sync"
	"time"
)

// pulse keeps Redis's idle timeout from ending a client that is not idle. A client
// that works, blocks or listens on one node is silent on the others, and the loss
// of its link to the home node would end it.
type pulse struct {
	every time.Duration // 0 for never

	mu      sync.Mutex
	timer   *time.Timer // nil while the client is idle
	working bool        // a command is under way
	worked  bool        // one has been since the last beat
}

func (s *Session) setWorking(working bool) {
	p := &s.pulse
	p.mu.Lock()
	defer p.mu.Unlock()
	p.working, p.worked = working, true
	if p.timer == nil && p.every > 0 {
		p.timer = time.AfterFunc(p.every, s.beat)
	}
}

func (s *Session) beat() {
	p := &s.pulse
	p.mu.Lock()
	defer p.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()

	waiting := p.working || s.subs.any() || s.monitoring
	if s.closed.Err() != nil || !waiting && !p.worked {
		p.timer = nil
		return
	}
	for _, l := range s.links {
		// While the client only waits, a link that can be opened again may go.
		if p.worked || l == s.home || l.role != commandRole || s.tracking {
			l.KeepAlive()
		}
	}
	p.worked = false
	p.timer.Reset(p.every)
}

// keepAlive passes on the sign of life of a client that is busy on lanes.
func (s *Session) keepAlive() {
	for role := range monitorRole + 1 {
		s.eachLink(role, func(l *link) { l.KeepAlive() })
	}
}
