package persist

import (
	"fmt"
	"testing"
	"time"

	"heatsink/internal/testutil/origintest"
)

func TestATransactionTakesAWholeClaimUnlessItsTimeIsUp(t *testing.T) {
	t.Parallel()
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		r := newRig(t, db, db.URL)
		db.Fill("posts", claimSize, func(i int) string { return fmt.Sprintf("%d, 1000, NULL", 9+i) })
		a := r.sidecar(merging, 0)
		for id := 1; id <= claimSize+9; id++ {
			a.do(fmt.Sprint("SET views:", id, " 1000"))
			a.record(fmt.Sprint("views:", id))
		}
		for _, c := range []struct {
			holdTime           time.Duration
			rows, transactions uint64
		}{{time.Hour, claimSize + 9, 2}, {0, 9, 9}} {
			for id := range c.rows {
				a.do(fmt.Sprint("INCR views:", id+1))
			}
			before := a.p.Stats()
			a.p.holdTime = c.holdTime
			a.finish()
			if got := a.p.Stats(); got.Written-before.Written != c.rows || got.Transactions-before.Transactions != c.transactions {
				t.Errorf("want %+v; went from %+v to %+v", c, before, got)
			}
		}
	})
}
