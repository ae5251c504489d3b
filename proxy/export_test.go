package proxy

import "heatsink/internal/clock"

// Tick does each client's timed work now.
func (s *Server) Tick() { s.eachClient(func(c *client) { c.tick(clock.Now()) }) }

// ChooseToShed does the first half of enforcing the budget. It returns the second, which
// is told what other clients hold by then.
func (s *Server) ChooseToShed() (shed func(others int64)) {
	c, held := s.largestHolder()
	return func(others int64) {
		s.budget.used.Add(others)
		defer s.budget.used.Add(-others)
		c.shed(held)
	}
}

// Settle returns when each client has been between two steps.
func (s *Server) Settle() {
	s.eachClient(func(c *client) {
		c.mu.Lock()
		defer c.mu.Unlock()
	})
}
