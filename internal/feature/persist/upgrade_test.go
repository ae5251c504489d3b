package persist

import (
	"math"
	"testing"
	"time"
)

// besideFormat1 returns a sidecar that has written two keys while one of format 1 runs.
func (r *rig) besideFormat1(rule int) (a *sidecar, old backlog) {
	a = r.sidecar(rule, 0)
	old = a.upgrade.backlog(0)
	r.redis.Do("ZADD", old.name("sidecars"), "+inf", "old")
	a.lookAtFormat1()
	a.do("SET "+prefixes[rule]+"1 1000", "SET "+prefixes[rule]+"2 1000")
	a.finish()
	return a, old
}

// lookAtFormat1 keeps that format's lock for good, since nothing here renews it.
func (s *sidecar) lookAtFormat1() {
	s.must(s.upgrade.look())
	s.redis.Do("PERSIST", s.upgrade.backlog(0).name("lock"))
}

// outlast has the last sidecar of format 1 go, and waits until no clock can show that time.
func (s *sidecar) outlast(old backlog) {
	s.redis.Do("DEL", old.name("lock"), old.name("sidecars"))
	s.lookAtFormat1()
	ended, _ := s.upgrade.until()
	time.Sleep(time.Until(time.UnixMilli(ended + 1)))
}

func TestAValueIsNotWrittenOverALaterOneOfAStoppingSidecarOfFormat1(t *testing.T) {
	r := onSQLite(t)
	a, old := r.besideFormat1(merging)
	for i, leaves := range []bool{false, true} {
		a.do("INCR views:1", "INCR views:2")
		round, rows := a.takeDue()

		a.do("INCR views:1", "INCR views:2")
		r.db.Exec("UPDATE posts SET views = ?", 1002+2*i)
		if r.redis.Do("DEL", old.name("lock")); leaves {
			r.redis.Do("DEL", old.name("sidecars"))
		}
		a.lookAtFormat1()
		if err := round.storeAll(t.Context(), rows); err == nil || len(rows) != 2 {
			t.Errorf("%d rows, and no error", len(rows))
		}
		r.expectViews(1002+2*i, "after its stop")
		round.settle(rows)
		a.finish()
		r.expectViews(1002+2*i, "in the end")
	}
}

// A writer dies with a batch. A sidecar of format 1 then adds 50, copies the keys to their rows, and is the last to go.
func TestACrashAsFormat1EndsNeitherLowersARowNorAddsTwice(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ committed, recorded bool }{
		"taken": {false, false}, "taken and recorded": {false, true}, "committed": {true, false}, "committed and recorded": {true, true},
	} {
		for _, rule := range []int{merging, addingToLoaded} {
			t.Run(prefixes[rule]+name, func(t *testing.T) {
				r, one, two := onSQLite(t), prefixes[rule]+"1", prefixes[rule]+"2"
				a, old := r.besideFormat1(rule)
				a.do("INCR "+one, "INCR "+two)
				if round, rows := a.takeDue(); c.committed {
					a.must(round.backlog.stamp(round.claim, &a.ledger))
					a.must(round.storeAll(t.Context(), rows))
				}

				if a.do("INCRBY "+one+" 50", "INCRBY "+two+" 50"); c.recorded {
					a.record(one, two)
				}
				r.db.Exec("UPDATE posts SET views = 1051")
				a.outlast(old)

				a.takeOver()
				a.must(a.writeDue())
				r.expectViews(1051, "after the next round")
				a.load("1051", one, two)
				a.finish()
				r.expectViews(1051, "in the end")
			})
		}
	}
}

func TestAnEditIsKeptOnceABatchFromThatTimeHasBeenWrittenAgain(t *testing.T) {
	r := onSQLite(t)
	a, old := r.besideFormat1(merging)
	a.do("INCR views:1", "INCR views:2")
	a.takeDue() // and its writer dies
	a.outlast(old)
	a.takeOver()
	a.finish()

	r.db.Exec("UPDATE posts SET views = 2000")
	a.do("INCR views:1", "INCR views:2")
	a.finish()
	r.expectViews(2001, "in the end")
}

func TestARowDoesNotFallWhenRedisGoesBackToABatchFromThatTime(t *testing.T) {
	r := onSQLite(t)
	a, old := r.besideFormat1(merging)
	a.do("INCR views:1", "INCR views:2")
	a.record("views:1", "views:2")
	a.outlast(old)
	r.redis.Do("EVAL", copyAll, "0", "0", "1")
	a.do("INCRBY views:1 99", "INCRBY views:2 99")
	a.finish()

	r.redis.Do("EVAL", copyAll, "0", "1", "0")
	a.do("INCR views:1", "INCR views:2")
	a.takeOver()
	a.finish()
	r.expectViews(1101, "in the end")
}

// The writer that has stalled still takes the upgrade to be going on.
func TestALateTakeAddsNothingToABatchThatIsBeingWritten(t *testing.T) {
	t.Parallel()
	for _, rule := range []int{merging, adding, addingToLoaded} {
		t.Run(prefixes[rule], func(t *testing.T) {
			r, one, two := onSQLite(t), prefixes[rule]+"1", prefixes[rule]+"2"
			a, b := r.sidecar(rule, 0), r.sidecar(rule, 0)
			a.upgrade.ended.Store(math.MaxInt64)
			a.takeOver()
			a.do("SET "+one+" 1000", "SET "+two+" 1000")
			a.record(one, two)
			a.do("INCRBY "+one+" 7", "INCRBY "+two+" 7")
			stalled := a.claimDue()

			b.takeOver()
			round, rows := b.takeDue()
			b.must(b.backlog.stamp(round.claim, &b.ledger))
			b.do("INCRBY "+one+" 50", "INCRBY "+two+" 50")
			_, err := stalled.take(t.Context())
			a.must(err)
			b.must(round.storeAll(t.Context(), rows))
			round.settle(rows)
			b.finish()
			r.expectViews(1057, "in the end")
		})
	}
}
