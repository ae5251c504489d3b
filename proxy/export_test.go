package proxy

// ChooseToShed does the first half of enforcing a budget that others keep exceeded, and returns the second.
func (s *Server) ChooseToShed() (shed func()) {
	c, held := s.largestHolder()
	return func() {
		s.budget.used.Add(2 * s.budget.limit)
		defer s.budget.used.Add(-2 * s.budget.limit)
		c.shed(held)
	}
}
