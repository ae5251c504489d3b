package origin

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
)

const (
	readViews = "SELECT views FROM counts WHERE id = ?"
	addViews  = "UPDATE counts SET views = views + ? WHERE id = ?"
)

// withCounts makes rows 1 to 20, each with 1000 views.
func withCounts(t *testing.T, db *origintest.Database) *Origin {
	db.Exec("CREATE TABLE counts (id INTEGER PRIMARY KEY, views BIGINT CHECK (views >= 0))")
	db.Fill("counts", 20, func(i int) string { return fmt.Sprint(i, ", 1000") })
	return open(t, configFor(t, db.URL))
}

// eachServer is Each without SQLite, which has no row locks.
func eachServer(t *testing.T, test func(*testing.T, *origintest.Database)) {
	for _, kind := range []origintest.Kind{origintest.MariaDB, origintest.Postgres} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, servers.Database(t, kind))
		})
	}
}

// add returns work that adds 1 to each of those rows.
func add(db *origintest.Database, ids ...string) func(*Tx) error {
	return func(tx *Tx) error {
		for _, id := range ids {
			if _, err := tx.Exec(db.SQL(addViews), Int(1), Arg(id)); err != nil {
				return err
			}
		}
		return nil
	}
}

func read(query, id string) func(*Tx) error {
	return func(tx *Tx) error {
		_, err := tx.Row(query, id)
		return err
	}
}

// hold runs a statement in a transaction of the application's, and leaves that open.
func hold(t *testing.T, db *origintest.Database, statement string) *sql.Tx {
	t.Helper()
	app, err := db.DB.Begin()
	if err == nil {
		t.Cleanup(func() { _ = app.Rollback() })
		_, err = app.Exec(statement)
	}
	if err != nil {
		t.Fatal(err)
	}
	return app
}

// waiters counts the database's sessions that wait for a row.
func waiters(db *origintest.Database) string {
	if db.Kind == origintest.Postgres {
		return db.Text("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")
	}
	// Unlike innodb_trx, this is never out of date.
	var engine, name, status string
	_ = db.DB.QueryRow("SHOW ENGINE INNODB STATUS").Scan(&engine, &name, &status) // no status fails the caller's wait
	_, status, _ = strings.Cut(status, "LIST OF TRANSACTIONS")
	n, ours := 0, "`"+db.Text("SELECT DATABASE()")+"`"
	for transaction := range strings.SplitSeq(status, "---TRANSACTION") {
		if strings.Contains(transaction, "LOCK WAIT") && strings.Contains(transaction, ours) {
			n++
		}
	}
	return fmt.Sprint(n)
}

func isOnly(t *testing.T, err, want error) {
	t.Helper()
	for _, kind := range []error{ErrAbsent, ErrRefused, ErrLocked, ErrUnwritable, ErrUncertain, ErrNoLedger, ErrOvertaken, ErrOpen} {
		if errors.Is(err, kind) != errors.Is(want, kind) {
			t.Errorf("got %v, want only %v", err, want)
			return
		}
	}
}

func TestATransactionIsAllOrNothing(t *testing.T) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		o := withCounts(t, db)
		is(t, o.Transact(t.Context(), 0, func(tx *Tx) error {
			equal(t, tx.Waits(), false)
			for _, id := range []string{"99", "abc", "7x", "\xff", "99999999999999999999"} {
				_, err := tx.Row(db.SQL(readViews), id)
				isOnly(t, err, ErrAbsent) // and the transaction goes on
			}
			for _, end := range []string{"", ";", " -- why;", "; -- why\n", " AND '; --' <> '' /* why */ ;"} {
				row, err := tx.Row(db.SQL(readViews)+end, "1")
				is(t, err, nil)
				equal(t, shown(row), []cell{{"views", "1000", Literal}})
			}
			for id, want := range map[string]int64{"2": 1, "99": 0} {
				matched, err := tx.Exec(db.SQL(addViews), Arg("0"), Arg(id))
				is(t, err, nil)
				equal(t, matched, want)
			}
			return add(db, "1")(tx)
		}), nil)

		own := errors.New("changed my mind")
		for range tripAfter + 1 {
			is(t, o.Transact(t.Context(), 0, func(tx *Tx) error { return errors.Join(add(db, "1")(tx), own) }), own)
		}
		// Work that overlooks an error commits nothing.
		isOnly(t, o.Transact(t.Context(), 0, func(tx *Tx) error {
			is(t, add(db, "1")(tx), nil)
			_, err := tx.Exec(db.SQL(addViews), Int(-5000), Arg("2"))
			isOnly(t, err, ErrRefused)
			isOnly(t, add(db, "1")(tx), ErrRefused)
			return nil
		}), ErrRefused)
		equal(t, db.Text(readViews, 1), "1001")
	})
}

func TestALockedRowIsGivenUpOnTheServer(t *testing.T) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		o := withCounts(t, db)
		app := hold(t, db, "UPDATE counts SET views = 1500 WHERE id = 2")
		for _, wait := range []time.Duration{0, 0, 20 * time.Millisecond} {
			isOnly(t, o.Transact(t.Context(), wait, add(db, "2")), ErrLocked)
			isOnly(t, o.Transact(t.Context(), wait, read(db.SQL(readViews), "2")), ErrLocked)
		}
		if db.Kind != origintest.SQLite {
			equal(t, waiters(db), "0")
			is(t, o.Transact(t.Context(), 0, add(db, "3")), nil)
		}

		var writer sync.WaitGroup
		writer.Go(func() { is(t, o.Transact(t.Context(), time.Minute, add(db, "2")), nil) })
		redistest.Eventually(t, "a wait", func() bool { return db.Kind == origintest.SQLite || waiters(db) == "1" })
		is(t, app.Commit(), nil)
		writer.Wait()
		equal(t, db.Text(readViews, 2), "1501")
	})
}

func TestTheApplicationIsNotTheVictimOfADeadlock(t *testing.T) {
	eachServer(t, func(t *testing.T, db *origintest.Database) {
		o := withCounts(t, db)
		for _, wait := range []time.Duration{0, 100 * time.Millisecond} {
			app := hold(t, db, "UPDATE counts SET views = 0 WHERE id = 2")
			if db.Kind == origintest.Postgres {
				// It looks for a deadlock once, after this long. A slow test must not wander into that moment.
				_, err := app.Exec("SET deadlock_timeout = '1min'")
				is(t, err, nil)
			}
			var second sync.WaitGroup
			isOnly(t, o.Transact(t.Context(), wait, func(tx *Tx) error {
				is(t, add(db, "10", "11", "12", "13", "14", "15")(tx), nil) // InnoDB spares the larger one
				second.Go(func() {
					_, err := app.Exec("UPDATE counts SET views = 0 WHERE id = 10")
					is(t, err, nil)
				})
				redistest.Eventually(t, "the application to wait", func() bool { return waiters(db) == "1" })
				return add(db, "2")(tx)
			}), ErrLocked)
			second.Wait()
			is(t, app.Commit(), nil)
		}
	})
}

func TestAnEditBetweenTheReadAndTheWriteIsNeverOverwritten(t *testing.T) {
	eachServer(t, func(t *testing.T, db *origintest.Database) {
		withCounts(t, db)
		edit := "SET STATEMENT innodb_lock_wait_timeout = 0 FOR UPDATE counts SET views = views + 500 WHERE id = 1"
		if db.Kind == origintest.Postgres {
			edit = "SET lock_timeout = 1; UPDATE counts SET views = views + 500 WHERE id = 1"
		}
		for _, query := range []string{
			readViews,
			"SELECT max(views) FROM counts WHERE id = ?",
			"SELECT DISTINCT views FROM counts WHERE id = ?",
			"SELECT c.views FROM counts c LEFT JOIN origintest o ON o.n = c.id WHERE c.id = ?",
			"SELECT coalesce((SELECT views FROM counts WHERE id = ?), 0)",
			"WITH c AS (SELECT views FROM counts WHERE id = ?) SELECT views FROM c",
			"SELECT views FROM counts WHERE id = ? UNION SELECT n FROM origintest",
		} {
			for _, first := range []func(*Tx) error{add(db), add(db, "2")} {
				db.Exec("UPDATE counts SET views = 1000")
				o, want, edits := open(t, configFor(t, db.URL)), 1001, 1
				work := func(tx *Tx) error {
					if err := first(tx); err != nil {
						return err
					}
					row, err := tx.Row(db.SQL(query), "1")
					if err != nil {
						return err
					}
					if edits--; edits == 0 {
						if _, err := db.DB.Exec(edit); err == nil {
							want += 500
						}
					}
					_, err = tx.Exec(db.SQL("UPDATE counts SET views = 1 + ? WHERE id = 1"), row[0])
					return err
				}
				// One attempt may learn about the query, and one may meet the edit.
				err := ErrLocked
				for attempt := 0; attempt < 3 && errors.Is(err, ErrLocked); attempt++ {
					err = o.Transact(t.Context(), 0, work)
				}
				is(t, err, nil)
				equal(t, query+": "+db.Text(readViews, 1), fmt.Sprint(query, ": ", want))
				o.Close()
			}
		}
	})
}

func TestAReadOnlyDatabaseStillLoads(t *testing.T) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		o := withCounts(t, db)
		_, err := o.Fence(t.Context(), "a")
		is(t, err, nil)
		db.SetReadOnly(true)
		for range tripAfter + 1 {
			isOnly(t, o.Transact(t.Context(), 0, add(db, "1")), ErrUnwritable)
		}
		_, err = o.Fence(t.Context(), "a")
		isOnly(t, err, ErrUnwritable)
		_, err = o.Row(t.Context(), db.SQL(readViews), "1")
		is(t, err, nil)

		db.SetReadOnly(false)
		redistest.Eventually(t, "a write", func() bool { return o.Transact(t.Context(), 0, add(db, "1")) == nil })
		equal(t, db.Text(readViews, 1), "1001")
	})
}

func TestAMissingRightBlamesNoRow(t *testing.T) {
	eachServer(t, func(t *testing.T, db *origintest.Database) {
		withCounts(t, db)
		o := open(t, configFor(t, db.LimitedURL()))
		on := map[origintest.Kind]string{origintest.MariaDB: "*", origintest.Postgres: "counts"}[db.Kind]
		db.Exec(fmt.Sprintf("REVOKE UPDATE ON %s FROM %s", on, db.LimitedUser()))
		isOnly(t, o.Transact(t.Context(), 0, func(tx *Tx) error {
			is(t, read(db.SQL(readViews), "1")(tx), nil)
			return add(db, "1")(tx)
		}), ErrUnwritable)
	})
}

func TestACommitIsUncertainOnlyWithoutAnAnswer(t *testing.T) {
	t.Parallel()
	db := servers.Database(t, origintest.Postgres)
	o := withCounts(t, db)
	db.Exec(`CREATE FUNCTION at_commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		IF NEW.id = 1 THEN RAISE 'no'; END IF;
		PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60);
	END $$`)
	db.Exec("CREATE CONSTRAINT TRIGGER at_commit AFTER UPDATE ON counts INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION at_commit()")
	isOnly(t, o.Transact(t.Context(), 0, add(db, "1")), ErrRefused)
	isOnly(t, o.Transact(t.Context(), 0, add(db, "2")), ErrUncertain)

	ctx, cancel := context.WithCancel(t.Context())
	isOnly(t, o.Transact(ctx, 0, func(*Tx) error { cancel(); return nil }), context.Canceled)
}

func TestATransactionsLimitsAreOnTheServerAndEndWithIt(t *testing.T) {
	eachServer(t, func(t *testing.T, db *origintest.Database) {
		query, want := "SELECT concat_ws(' ', @@innodb_lock_wait_timeout, @@lock_wait_timeout, @@idle_transaction_timeout)", "0 0 10"
		if db.Kind == origintest.Postgres {
			query, want = "SELECT current_setting('lock_timeout') || ' ' || current_setting('idle_in_transaction_session_timeout')", "1ms 10s"
		}
		o := open(t, configFor(t, db.URL))
		is(t, o.Transact(t.Context(), 0, func(tx *Tx) error {
			row, err := tx.Row(query)
			if err == nil {
				equal(t, row[0].Value, want)
			}
			return err
		}), nil)
		row, err := o.Row(t.Context(), query)
		is(t, err, nil)
		equal(t, row[0].Value, db.Text(query))
	})
}

func TestASlowStatementTimesOutAndStopsOnTheServer(t *testing.T) {
	eachServer(t, func(t *testing.T, db *origintest.Database) {
		withCounts(t, db)
		slow, running := "UPDATE counts SET views = sleep(600) WHERE id = 1",
			"SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'UPDATE%'"
		if db.Kind == origintest.Postgres {
			slow, running = "UPDATE counts SET views = length(pg_sleep(600)::text) WHERE id = 1",
				"SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'UPDATE%' AND state = 'active'"
		}
		cfg := configFor(t, db.URL)
		cfg.Timeout = 200 * time.Millisecond
		is(t, open(t, cfg).Transact(t.Context(), 0, func(tx *Tx) error {
			_, err := tx.Exec(slow)
			return err
		}), ErrTimeout)
		redistest.Eventually(t, "the statement to end", func() bool { return db.Text(running) == "0" })
	})
}

func TestAllWorksBehindPgBouncer(t *testing.T) {
	t.Parallel()
	db := servers.Database(t, origintest.Postgres)
	withCounts(t, db)
	url := db.PooledURL()
	for i := range 2 { // the second meets whatever the first left in the server's session
		o := open(t, configFor(t, url))
		is(t, o.Prepare(t.Context(), db.SQL(addViews), 2), nil)
		page, err := o.Fence(t.Context(), "a")
		is(t, err, nil)
		is(t, o.Transact(t.Context(), 0, func(tx *Tx) error {
			is(t, read(db.SQL(readViews), "abc")(tx), ErrAbsent)
			return errors.Join(read(db.SQL(readViews), "1")(tx), add(db, "1")(tx), tx.Advance("a", page.N, []byte(`"\\"`)))
		}), nil)
		row, err := o.Row(t.Context(), db.SQL("SELECT views, current_setting('lock_timeout') AS t FROM counts WHERE id = ?"), "1")
		is(t, err, nil)
		equal(t, shown(row), []cell{{"views", fmt.Sprint(1001 + i), Literal}, {"t", "0", Text}})
		_, err = o.Row(t.Context(), db.SQL(readViews), "abc")
		is(t, err, ErrAbsent)
		_, err = o.Row(t.Context(), db.SQL(readViews))
		is(t, err, ErrRefused)
	}
}

func BenchmarkReadAndWriteARow(b *testing.B) {
	for _, kind := range origintest.Kinds() {
		b.Run(string(kind), func(b *testing.B) {
			const batch = 256
			db := servers.Database(b, kind)
			db.Exec("CREATE TABLE counts (id INTEGER PRIMARY KEY, views BIGINT)")
			db.Fill("counts", batch, func(i int) string { return fmt.Sprint(i, ", 0") })
			o := open(b, configFor(b, db.URL))
			query, update := db.SQL(readViews), db.SQL(addViews)
			for b.Loop() {
				is(b, o.Transact(b.Context(), 0, func(tx *Tx) error {
					for i := range batch { // the commit reports any error
						id := fmt.Sprint(i + 1)
						_, _ = tx.Row(query, id)
						_, _ = tx.Exec(update, Int(1), Arg(id))
					}
					return nil
				}), nil)
			}
			b.ReportMetric(float64(b.N*batch)/b.Elapsed().Seconds(), "rows/s")
		})
	}
}
