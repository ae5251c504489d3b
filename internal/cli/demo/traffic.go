package demo

import "heatsink/internal/control/admin"

// traffic counts commands on both sides of the sidecar.
type traffic struct {
	received int64 // from clients
	hits     int64
	ruled    int64 // answered by a rule, whose own commands are in added
	merged   int64 // those that travelled within another command
	added    int64 // the sidecar's own, to fill the cache, to send a refused sum again, or for a rule
}

func measure(s admin.Stats) traffic {
	return traffic{
		received: int64(s.CommandsCache + s.CommandsLane + s.CommandsOwn + s.CommandsRule),
		hits:     int64(s.CommandsCache),
		ruled:    int64(s.CommandsRule),
		merged:   int64(s.MergeSaved),
		added:    int64(s.CommandsAdded()),
	}
}

func (t traffic) since(earlier traffic) traffic {
	return traffic{
		received: t.received - earlier.received,
		hits:     t.hits - earlier.hits,
		ruled:    t.ruled - earlier.ruled,
		merged:   t.merged - earlier.merged,
		added:    t.added - earlier.added,
	}
}

// reached returns how many commands Redis had to run.
func (t traffic) reached() int64 { return t.received - t.hits - t.ruled - t.merged + t.added }

// percentKeptOff is negative if the sidecar made more work than it saved.
func (t traffic) percentKeptOff() float64 {
	if t.received == 0 {
		return 0
	}
	return 100 * float64(t.received-t.reached()) / float64(t.received)
}
