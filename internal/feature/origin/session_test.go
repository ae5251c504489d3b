package origin

import (
	"testing"

	"heatsink/internal/testutil/origintest"
)

// warm runs a query on both of an origin's connections.
func warm(t *testing.T, o *Origin, query string) {
	t.Helper()
	is(t, o.read(t.Context(), func(s *session) error {
		if _, err := s.row(t.Context(), query, textArgs([]string{"1"})); err != nil {
			return err
		}
		_, err := o.Row(t.Context(), query, "1")
		return err
	}), nil)
}

func TestTheFirstQueryAfterAnAlterGivesTheRow(t *testing.T) {
	eachServer(t, func(t *testing.T, db *origintest.Database) {
		o, query := withCounts(t, db), db.SQL("SELECT * FROM counts WHERE id = ?")
		warm(t, o, query)
		db.Exec("ALTER TABLE counts ADD likes INTEGER")
		row, err := o.Row(t.Context(), query, "1")
		is(t, err, nil)
		equal(t, len(row), 3)

		warm(t, o, db.SQL(readViews))
		db.Exec("ALTER TABLE counts " + map[origintest.Kind]string{origintest.MariaDB: "MODIFY id BIGINT", origintest.Postgres: "ALTER id TYPE BIGINT"}[db.Kind])
		db.Exec("INSERT INTO counts VALUES (5000000000, 1, 1)")
		_, err = o.Row(t.Context(), db.SQL(readViews), "5000000000")
		is(t, err, nil)
	})
}

func TestTheFirstOperationAfterARestartWorks(t *testing.T) {
	eachServer(t, func(t *testing.T, db *origintest.Database) {
		withCounts(t, db)
		if db.Kind == origintest.MariaDB {
			db.URL += "?checkConnLiveness=false" // as if the host had gone without a word
		}
		query := db.SQL(readViews)
		operations := []func(*Origin) error{
			func(o *Origin) error { _, err := o.Row(t.Context(), query, "1"); return err },
			func(o *Origin) error {
				return o.List(t.Context(), "SELECT id FROM counts", func([]string) error { return nil })
			},
			func(o *Origin) error { return o.Transact(t.Context(), 0, add(db, "1")) },
		}
		for _, operation := range operations {
			o := open(t, configFor(t, db.URL))
			warm(t, o, query)
			warm(t, o, query) // PostgreSQL's driver tests a connection when it is first reused
			db.Disconnect()
			is(t, operation(o), nil)
		}
		equal(t, db.Text(readViews, 1), "1001")
	})
}
