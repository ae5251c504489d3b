package persist

import (
	"fmt"
	"testing"
	"time"

	"heatsink/internal/redis/dbkey"
	"heatsink/internal/testutil/origintest"
)

// atEveryStep has a writer interrupted before each of its commands to Redis in turn. Its
// commit lies between two of them. Another then takes over, on the same shard or, as after
// a slot has moved, on another.
func (r *rig) atEveryStep(rule int, dies bool, otherSlot int, edit int) {
	a, b := r.sidecar(rule, 0), r.sidecar(rule, otherSlot)
	one, two := prefixes[rule]+"1", prefixes[rule]+"2"
	r.redis.Do("FLUSHALL")
	r.db.Exec("UPDATE posts SET views = 1000")
	a.takeOver()
	a.do("SET "+one+" 1000", "SET "+two+" 1000")
	a.finish()

	want := 1000
	for step, came := 0, func() bool { return true }; came(); step++ {
		a.remote.before = nil
		a.takeOver()
		a.do("INCRBY "+one+" 5", "INCRBY "+two+" 5")
		succeed := func() {
			r.db.Exec("UPDATE posts SET views = views + ?", edit)
			b.takeOver()
			b.do("INCR "+one, "INCR "+two)
			b.finish()
		}
		if came = a.remote.atStep(step, dies, succeed); a.writeDue() == nil && !came() {
			succeed()
		}
		want += 6 + edit
		r.expectViews(want, fmt.Sprintf("%s, interrupted at step %d, dies %t, slot %d", one, step, dies, otherSlot))
	}
}

func TestAChangeIsWrittenOnceWhereverItsWriterDiesOrStalls(t *testing.T) {
	t.Parallel()
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		r := newRig(t, db, db.URL)
		for _, rule := range []int{merging, adding} {
			for _, dies := range []bool{true, false} {
				r.atEveryStep(rule, dies, 0, 100)
				r.atEveryStep(rule, dies, 9, 100)
			}
		}
	})
}

// copyAll makes one database of Redis a copy of another.
const copyAll = `redis.call('SELECT', ARGV[2]) redis.call('FLUSHDB') redis.call('SELECT', ARGV[1])
	for _, k in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', k, k, 'DB', ARGV[2]) end`

func TestNothingIsAddedTwiceWhereverInARoundRedisGoesBackInTime(t *testing.T) {
	r := onSQLite(t)
	a := r.sidecar(adding, 0)
	a.do("SET added:1 0", "SET added:2 0", "SET added:3 0")
	a.finish()
	for step, came := 0, func() bool { return true }; came(); step++ {
		a.do("INCRBY added:1 5", "INCRBY added:2 5")
		a.takeDue() // which records the increments
		r.redis.Do("EVAL", copyAll, "0", "0", "1")
		a.finish()
		for range 2 { // until the ledger no longer lists them
			a.do("INCR added:3")
			a.finish()
		}

		a.must(a.mark([]dbkey.Key{{DB: 0, Name: "added:1"}, {DB: 0, Name: "added:2"}}, 0))
		came = a.remote.atStep(step, false, func() { r.redis.Do("EVAL", copyAll, "0", "1", "0") })
		_ = a.writeDue()
		a.remote.before = nil
		a.takeOver()
		a.finish()
		r.expectViews(1005+5*step, fmt.Sprint("gone back at step ", step))
	}
}

func TestKeysThatAreNotDueAreLookedAtAsSoonAsALossIsFound(t *testing.T) {
	r := onSQLite(t)
	a := r.sidecar(adding, 0)
	a.do("SET added:1 0", "SET added:2 0")
	a.finish()
	change := func(by string) {
		for _, name := range []string{"added:1", "added:2"} {
			r.redis.Do("INCRBY", name, by)
			a.record(name)
			a.must(a.mark([]dbkey.Key{{DB: 0, Name: name}}, time.Hour))
		}
	}
	change("5")
	r.redis.Do("EVAL", copyAll, "0", "0", "1")
	a.finish()
	r.redis.Do("EVAL", copyAll, "0", "1", "0")
	time.Sleep(time.Second) // the pause that keeps the two kinds of change apart
	change("1")
	a.remote.atStep(1, true, func() {}) // just after the claim that finds it
	if a.writeDue() == nil {
		t.Error("the first round did not fail")
	}
	a.remote.before = nil
	a.takeOver()
	a.must(a.writeDue())
	r.expectViews(1006, "after the next round")
}

// Without a ledger the lock is confirmed inside the transaction, where a successor cannot
// run, so the writer is only killed, and before its successor starts.
func (r *rig) killAtEveryStep(rule int) {
	a, one, two := r.sidecar(rule, 0), prefixes[rule]+"1", prefixes[rule]+"2"
	a.do("SET "+one+" 1000", "SET "+two+" 1000")
	a.finish()
	for step, came := 0, func() bool { return true }; came(); step++ {
		a.do("INCRBY "+one+" 5", "INCRBY "+two+" 5")
		came = a.remote.atStep(step, true, func() {})
		_ = a.writeDue()
		a.remote.before = nil
		a.takeOver()
		a.do("INCR "+one, "INCR "+two)
		a.finish()
		r.expectViews(1006+6*step, fmt.Sprint("killed at step ", step))
	}
}

func TestWithoutALedgerTheRowShowsWhetherItWasWritten(t *testing.T) {
	t.Parallel()
	db := servers.Database(t, origintest.Postgres)
	newRig(t, db, db.LimitedURL()).killAtEveryStep(merging)
}

func TestAnOverwriteEndsOnRedisValueAfterAKill(t *testing.T) { onSQLite(t).killAtEveryStep(copying) }

func TestAnOverwriteThatHasStalledRollsBack(t *testing.T) {
	r := onSQLite(t)
	a := r.sidecar(copying, 0)
	a.do("SET copied:1 5", "SET copied:2 5")
	round, rows := a.takeDue()

	b := r.sidecar(copying, 0)
	b.do("SET copied:1 9", "SET copied:2 9")
	b.finish()
	if err := round.storeAll(t.Context(), rows); err == nil || len(rows) != 2 {
		t.Errorf("%d rows, and no error", len(rows))
	}
	r.expectViews(9, "after the stall")
}

func TestTheLedgerListsOnlyWhatIsNotSettled(t *testing.T) {
	r := onSQLite(t)
	a := r.sidecar(adding, 0)
	for i := range 40 {
		a.do(fmt.Sprint("INCR added:", i%9+1))
		a.finish()
	}
	if got := r.db.Text("SELECT COUNT(*) FROM heatsink_ledger"); got != "1" || len(a.ledger.page.Batches) != 1 {
		t.Errorf("%s rows, and %+v", got, a.ledger.page)
	}
}
