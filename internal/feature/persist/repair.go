package persist

import (
	"context"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/feature/change"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

const (
	// A pass looks at 20,000 keys a second, and marks 2,000, at most.
	scanCount = 1000
	stepPause = 50 * time.Millisecond
	markPause = 500 * time.Microsecond

	// behind is how overdue the backlog may be before a pass waits for it.
	behind = time.Second
	// repairsEvery is the default pause between passes, in units of a rule's every.
	repairsEvery = 120
	// repairCheck is how soon a reload that shortens that pause has its effect.
	repairCheck = 30 * time.Second
)

// keepRepaired marks every key of the shard from time to time, until ctx ends. That finds
// changes whose marks were lost, and those that were made past the sidecars.
func (t *term) keepRepaired(ctx context.Context) {
	for pause := time.Duration(0); clock.SleepOrWake(ctx, pause, t.repair); {
		if _, overdue := t.status(); overdue >= behind {
			pause = beatInterval
			continue
		}
		var err error
		if pause, err = t.repairStep(); err != nil {
			pause = beatInterval
		}
		if ctx.Err() == nil {
			t.repairing.report(err)
		}
	}
}

// repairStep returns when the next is due. The cursor is kept in Redis, so a new holder goes on from it.
func (s *shard) repairStep() (pause time.Duration, err error) {
	r := s.rule.Load()
	between := r.Persist.Repair
	if between == 0 {
		between = repairsEvery * min(r.Persist.Every, 24*time.Hour)
	}
	cursor, err := s.backlog.call(resumeScript, "state", script.Millis(between))
	if err != nil || cursor.Type != redcon.Bulk {
		return min(time.Duration(cursor.Int())*time.Millisecond, repairCheck), err
	}
	keys, next, err := s.scan(r, cursor.String())
	if err == nil && len(keys) > 0 {
		err = s.mark(keys, 0)
	}
	if err != nil {
		return 0, err
	}
	moved, err := s.backlog.call(advanceScript, "state", cursor.String(), next)
	if err == nil && moved.Int() == 1 && next == "0" {
		s.p.counts.repairs.Add(1)
		s.p.cfg.Events.Note(change.Event, "a repair pass has marked every key of "+r.Match)
	}
	return max(stepPause, time.Duration(len(keys))*markPause), err
}

// scan takes one step. It gives SCAN no MATCH: only the rules know which keys are theirs.
// A record counts too, since its key may have gone.
func (s *shard) scan(r *rule, cursor string) (keys []dbkey.Key, next string, err error) {
	reply, err := s.backlog.call(scanScript, "state", cursor, strconv.Itoa(scanCount), strconv.Itoa(2*change.MaxKeySize))
	if err != nil {
		return nil, "", err
	}
	found := script.Elements(reply)
	for _, e := range found[1:] {
		name := e.String()
		if owner, isRecord := change.KeyOfRecord(name); isRecord {
			name = owner
		}
		if r.covers(name) {
			keys = append(keys, dbkey.Key{DB: r.DB, Name: name})
		}
	}
	return keys, found[0].String(), nil
}
