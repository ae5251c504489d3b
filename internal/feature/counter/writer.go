package counter

import (
	"errors"
	"math/rand/v2"
	"time"

	"heatsink/internal/redis/script"
)

const (
	// maxMembers bounds a sub-key. Past it, its epoch ends.
	maxMembers = 2048
	// maxTotal keeps a total within what a score holds exactly.
	maxTotal = 1 << 52
	// subKeyWait is how long a batch waits for a sub-key's node before it turns to the key itself.
	subKeyWait = 300 * time.Millisecond
)

// writer is one scope of one sidecar in one epoch. Only that scope's queue uses it.
//
// It keeps a running total of what it has added to each field, and another of what it has
// subtracted. A batch stores the new totals in any sub-key, or in the record. The highest
// counts, so a batch that reaches two places still counts once.
type writer struct {
	id     string
	turn   int
	totals totals
	stored map[slot]bool // the members that each sub-key has

	lot lot
}

type slot struct {
	shard  int
	member string
}

func (s *spread) writerOf(e *epoch, runner script.Runner) *writer {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.writers[runner] == nil {
		e.writers[runner] = &writer{id: newID(), turn: rand.N(len(e.tags)), totals: make(totals), stored: make(map[slot]bool)}
	}
	return e.writers[runner]
}

func (w *writer) member(field string, subtracts bool) string {
	if subtracts {
		return w.id + "-" + field
	}
	return w.id + "+" + field
}

// store adds amounts to a writer's members, and reports whether it did. After an error
// that is not known. Unless it did, and in time, the epoch is abandoned.
func (c *Counters) store(s *spread, e *epoch, runner script.Runner, amounts totals) (stored bool, err error) {
	w, next := s.writerOf(e, runner), make(totals, len(amounts))
	w.turn = (w.turn + 1) % len(e.tags)
	shard, known := w.turn, true
	var args []string
	for member, amount := range amounts {
		if next[member] = w.totals[member] + amount; next[member] > maxTotal {
			s.abandon(e)
			return false, nil
		}
		args, known = append(args, itoa(next[member]), member), known && w.stored[slot{shard, member}]
	}

	var changed int64
	var failure error
	answered := make(chan struct{})
	c.workers.Go(func() {
		defer close(answered)
		changed, failure = storeTotals(runner, e.subKey(shard), known, args)
	})
	outcome := func() (stored, sure bool) {
		return changed == int64(len(next)), changed == int64(len(next)) || changed == 0 && (failure == nil || script.Refused(failure))
	}
	select {
	case <-answered:
		switch stored, sure := outcome(); {
		case stored:
			for member, total := range next {
				w.totals[member], w.stored[slot{shard, member}] = total, true
			}
			return true, nil
		case script.Forbidden(failure):
			s.bar(runner)
			return false, nil
		case sure:
			s.abandon(e)
			return false, nil
		}
	case <-time.After(subKeyWait):
	}

	open, _, err := c.ledger(s.key).absorb(e.epoch, "", next)
	if s.abandon(e); open {
		return true, nil
	}
	<-answered // the epoch has ended, with what the sub-key had by then
	if script.Refused(err) {
		err = nil
	}
	if stored, sure := outcome(); stored || sure && err == nil {
		return stored, nil
	}
	return false, errUnknown
}

var errUnknown = errors.New("it is not known whether a sub-key was changed")

// storeTotals returns how many members have changed. Those that a sub-key has take
// one plain command, which does nothing once that is sealed or gone.
func storeTotals(runner script.Runner, subKey string, known bool, args []string) (int64, error) {
	if !known {
		reply, err := call(addScript, subKey, append([]string{itoa(maxMembers)}, args...)...).Run(runner)
		return max(reply.Int(), 0), err
	}
	reply, err := script.Ask(runner, append([]string{"ZADD", subKey, "XX", "GT", "CH"}, args...)...)
	return reply.Int(), err
}
