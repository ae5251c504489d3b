package persist

import (
	"fmt"
	"testing"
	"time"

	"heatsink/internal/redis/dbkey"
)

func TestAStopWritesKeysWheneverAnotherRoundPutsTheirMarksBack(t *testing.T) {
	r := onSQLite(t)
	a := r.sidecar(copying, 0)
	for step, came := 0, func() bool { return true }; came(); step++ {
		a.remote.before = nil
		a.takeOver()
		a.do(fmt.Sprint("SET copied:1 ", step), fmt.Sprint("SET copied:2 ", step))
		other := a.claimDue()
		came = a.remote.atStep(step, false, func() { a.must(a.backlog.settle(other.claim, marksOf(other.claim.keys, 2*time.Hour))) })
		a.must(a.writeAll(t.Context()))
		r.expectViews(step, fmt.Sprint("put back at step ", step))
	}
}

func TestARowThatIsRefusedAtAStopIsTriedOnceAndSoonDueAgain(t *testing.T) {
	a := onSQLite(t).sidecar(owning, 0)
	a.do("SET owner:1 404")
	a.redis.Do("SET", "owner:2", "404")
	a.expect([]dbkey.Key{{DB: 0, Name: "owner:2"}}) // for an hour from now
	a.must(a.writeAll(t.Context()))
	if x, got := a.extent(), a.p.Stats(); x.marks != 2 || x.last > refusedDelays[0] || got.Retried != 2 {
		t.Errorf("%+v is left, after %+v", x, got)
	}
}
