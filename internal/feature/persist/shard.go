package persist

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

// keptPause is the pause for each note whose mark has failed: 20,000 tries a second.
const keptPause = 50 * time.Microsecond

// shard is a job's work on one primary. Its marks and its lock are on that primary too, so
// one that hangs holds up no other's keys, and one that loses data loses all in one piece.
type shard struct {
	*job
	backlog backlog
	slot    int
	ctx     context.Context
	cancel  context.CancelFunc

	leading     atomic.Bool
	wantsRepair atomic.Bool   // to be said at the next beat
	noted       chan struct{} // holds one

	marking, failing, repairing trouble

	marker sync.Mutex // held while notes are turned into marks

	writer     sync.Mutex                  // held with the lock in Redis; guards what follows
	retries    map[dbkey.Key]time.Duration // the last delay of each row that failed; at most maxRetries
	rolledBack bool                        // Redis has gone back in time, and not all marks have been written since

	state      sync.Mutex
	unmarked   map[dbkey.Key]struct{} // at most maxNotes
	notedAt    time.Time              // the first of them, or of those being marked; zero if none
	marks      int                    // as last measured
	firstDue   time.Time              // likewise; zero if there is no mark
	measuredAt time.Time
}

func (j *job) newShard(slot int) *shard {
	s := &shard{
		job: j, backlog: newBacklog(j.p.cfg.Own, "v2", j.id, slot), slot: slot,
		noted: make(chan struct{}, 1), retries: make(map[dbkey.Key]time.Duration), unmarked: make(map[dbkey.Key]struct{}),
	}
	s.ctx, s.cancel = context.WithCancel(j.ctx)
	match := j.rule.Load().Match
	s.marking = trouble{p: j.p, task: "marking changed keys of " + match}
	s.failing = trouble{p: j.p, task: "writing " + match}
	s.repairing = trouble{p: j.p, task: "repairing " + match}
	return s
}

// expect takes keys that have changed, for keepMarking.
func (s *shard) expect(keys []dbkey.Key) {
	s.state.Lock()
	defer s.state.Unlock()
	for _, k := range keys {
		if _, known := s.unmarked[k]; known || len(s.unmarked) < maxNotes {
			s.unmarked[k] = struct{}{}
		} else {
			s.p.counts.dropped.Add(1)
			s.wantsRepair.Store(true)
		}
	}
	if s.notedAt.IsZero() {
		s.notedAt = time.Now()
	}
	clock.Wake(s.noted)
}

func (s *shard) takeUnmarked() []dbkey.Key {
	s.state.Lock()
	defer s.state.Unlock()
	keys := slices.Collect(maps.Keys(s.unmarked))
	s.unmarked = make(map[dbkey.Key]struct{})
	return keys
}

func (s *shard) keepMarking(ctx context.Context) {
	for {
		select {
		case <-s.noted:
		case <-ctx.Done():
			return
		}
		if kept, err := s.flush(); err != nil {
			clock.Sleep(ctx, max(tick, time.Duration(kept)*keptPause))
		}
	}
}

// flush turns the notes into marks, and keeps those for which that fails.
func (s *shard) flush() (kept int, err error) {
	s.marker.Lock()
	defer s.marker.Unlock()
	began, keys := time.Now(), s.takeUnmarked()
	if len(keys) == 0 {
		return 0, nil
	}
	for len(keys) > 0 && err == nil {
		n := min(len(keys), markBatch)
		if err = s.mark(keys[:n], s.rule.Load().Persist.Every); err == nil {
			keys = keys[n:]
		}
	}
	if s.marking.report(err); err != nil {
		s.expect(keys)
		return len(keys), err
	}
	s.state.Lock()
	defer s.state.Unlock()
	if s.notedAt = began; len(s.unmarked) == 0 {
		s.notedAt = time.Time{}
	}
	return 0, nil
}

func (s *shard) mark(keys []dbkey.Key, delay time.Duration) error {
	dropped, err := s.backlog.add(marksOf(keys, delay))
	if dropped > 0 {
		s.p.counts.dropped.Add(uint64(dropped))
		s.wantsRepair.Store(true)
	}
	s.state.Lock()
	defer s.state.Unlock()
	if err == nil && s.firstDue.IsZero() {
		s.firstDue = time.Now().Add(delay)
	}
	return err
}

// remeasure takes the reply to anyMark.
func (s *shard) remeasure(anyMark []byte) (x extent, err error) {
	if err = script.RefusalIn(anyMark); isYes(anyMark) {
		x, err = s.backlog.measure()
	}
	if err != nil {
		return x, err
	}
	s.state.Lock()
	defer s.state.Unlock()
	if s.marks, s.firstDue, s.measuredAt = x.marks, (time.Time{}), time.Now(); x.marks > 0 {
		s.firstDue = s.measuredAt.Add(x.first)
	}
	return x, nil
}

// status counts what this sidecar cannot measure or mark as still waiting.
func (s *shard) status() (marks int, overdue time.Duration) {
	s.state.Lock()
	defer s.state.Unlock()
	asOf := s.measuredAt
	if time.Since(asOf) > idleBeat+beatInterval {
		asOf = time.Now()
	}
	if !s.firstDue.IsZero() {
		overdue = asOf.Sub(s.firstDue)
	}
	if !s.notedAt.IsZero() {
		overdue = max(overdue, time.Since(s.notedAt)-s.rule.Load().Persist.Every)
	}
	return s.marks, max(overdue, 0)
}
