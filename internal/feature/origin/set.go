package origin

import (
	"fmt"
	"maps"
	"slices"
	"sync"
)

// Set is the origins of the configuration, by name. The zero value is empty.
type Set struct {
	// Changed is given to Open. It is set before the first Update.
	Changed func(name string, up bool)

	mu     sync.RWMutex
	byName map[string]*Origin
}

// Get returns an origin for one operation. A reload may close it afterwards, or
// remove it while a command still has a rule that names it.
func (s *Set) Get(name string) (*Origin, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if o := s.byName[name]; o != nil {
		return o, nil
	}
	return nil, fmt.Errorf("origin %s: it is no longer configured", name)
}

// Update makes the set hold just those origins, or else changes nothing. One
// that is configured as before keeps its connections and its breaker. Calls must
// not overlap.
func (s *Set) Update(configs []Config) error {
	next := make(map[string]*Origin, len(configs))
	for _, cfg := range configs {
		o, err := s.Get(cfg.Name)
		if err != nil || o.cfg != cfg {
			if o, err = Open(cfg, s.Changed); err != nil {
				closeAllBut(next, s.byName)
				return err
			}
		}
		next[cfg.Name] = o
	}
	s.mu.Lock()
	previous := s.byName
	s.byName = next
	s.mu.Unlock()
	closeAllBut(previous, next)
	return nil
}

// Close closes every origin.
func (s *Set) Close() { _ = s.Update(nil) } // it opens nothing, so it cannot fail

// Stats returns the figures of each origin, by name.
func (s *Set) Stats() []Stats {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var all []Stats
	for _, name := range slices.Sorted(maps.Keys(s.byName)) {
		all = append(all, s.byName[name].Stats())
	}
	return all
}

func closeAllBut(origins, kept map[string]*Origin) {
	for name, o := range origins {
		if kept[name] != o {
			o.Close()
		}
	}
}
