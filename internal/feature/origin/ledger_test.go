package origin

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"heatsink/internal/testutil/origintest"
)

func fence(t *testing.T, o *Origin, id string) Page {
	t.Helper()
	page, err := o.Fence(t.Context(), id)
	is(t, err, nil)
	return page
}

func advance(t *testing.T, o *Origin, n int64, state []byte) error {
	return o.Transact(t.Context(), 0, func(tx *Tx) error { return tx.Advance("a", n, state) })
}

func checkLedger(t *testing.T, o *Origin, wantExists bool, want error) {
	t.Helper()
	exists, err := o.CheckLedger(t.Context())
	is(t, err, want)
	equal(t, exists, wantExists)
}

func TestAFenceOvertakesEarlierWriters(t *testing.T) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		o := withCounts(t, db)
		checkLedger(t, o, false, nil)
		isOnly(t, advance(t, o, 1, nil), ErrNoLedger)
		equal(t, fence(t, o, "a"), Page{N: 1})
		checkLedger(t, o, true, nil)
		equal(t, db.Text("SELECT count(*) FROM heatsink_ledger"), "1")

		state := []byte(`["\\\"🙂` + strings.Repeat("x", 3<<20) + `"]`)
		is(t, advance(t, o, 1, state), nil)
		page := fence(t, o, "a")
		equal(t, page.N, 3)
		equal(t, string(page.State) == string(state), true)
		equal(t, fence(t, o, "A"), Page{N: 1})

		for range tripAfter + 1 {
			isOnly(t, o.Transact(t.Context(), 0, func(tx *Tx) error {
				return errors.Join(add(db, "1")(tx), tx.Advance("a", 2, []byte("{}")))
			}), ErrOvertaken)
		}
		equal(t, db.Text(readViews, 1), "1000")

		db.Exec("UPDATE heatsink_ledger SET version = 2")
		_, err := o.Fence(t.Context(), "a")
		isOnly(t, err, ErrNoLedger)
	})
}

func TestSidecarsCanCreateTheLedgerAtOnce(t *testing.T) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		sidecars := []*Origin{open(t, configFor(t, db.URL)), open(t, configFor(t, db.URL)), open(t, configFor(t, db.URL))}
		for range 5 {
			var all sync.WaitGroup
			for _, o := range sidecars {
				all.Go(func() {
					_, err := o.Fence(t.Context(), "a")
					for errors.Is(err, ErrLocked) { // on a slow machine
						t.Log(err)
						_, err = o.Fence(t.Context(), "a")
					}
					is(t, err, nil)
				})
			}
			all.Wait()
			equal(t, db.Text("SELECT n FROM heatsink_ledger"), "3")
			db.Exec("DROP TABLE heatsink_ledger")
		}
	})
}

func TestAUserWhoMayNotCreateTheLedgerCanUseOne(t *testing.T) {
	eachServer(t, func(t *testing.T, db *origintest.Database) {
		o := open(t, configFor(t, db.LimitedURL()))
		checkLedger(t, o, false, ErrNoLedger)
		for range tripAfter + 1 {
			_, err := o.Fence(t.Context(), "a")
			isOnly(t, err, ErrNoLedger)
		}
		db.Exec(o.LedgerStatement())
		checkLedger(t, o, true, nil)
		is(t, advance(t, o, fence(t, o, "a").N, []byte("{}")), nil)

		on := map[origintest.Kind]string{origintest.MariaDB: "*", origintest.Postgres: "heatsink_ledger"}[db.Kind]
		db.Exec("REVOKE UPDATE ON " + on + " FROM " + db.LimitedUser())
		o = open(t, configFor(t, strings.Replace(db.URL, "//heatsink:", "//"+db.LimitedUser()+":", 1)))
		checkLedger(t, o, true, ErrNoLedger)
		isOnly(t, advance(t, o, 2, nil), ErrNoLedger)
	})
}

func TestAFenceDeletesOldRowsThatAreNotLocked(t *testing.T) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		o := open(t, configFor(t, db.URL))
		for _, id := range []string{"busy", "mine", "old", "recent"} {
			fence(t, o, id)
		}
		db.Exec("UPDATE heatsink_ledger SET written_at = written_at - CASE id WHEN 'recent' THEN 6 ELSE 8 END * 86400")
		left := "2"
		if db.Kind != origintest.SQLite {
			hold(t, db, "UPDATE heatsink_ledger SET n = n + 1 WHERE id = 'busy'")
			_, err := o.Fence(t.Context(), "busy")
			isOnly(t, err, ErrLocked)
			left = "3"
		}
		equal(t, fence(t, o, "mine").N, 2)
		equal(t, db.Text("SELECT count(*) FROM heatsink_ledger WHERE id <> 'old'"), left)
		equal(t, db.Text("SELECT count(*) FROM heatsink_ledger"), left)
	})
}
