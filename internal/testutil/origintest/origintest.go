// Package origintest gives tests real databases: SQLite files, and MariaDB and
// PostgreSQL servers on free loopback ports.
//
// A server takes seconds to set up, so the tests of a package share Servers and
// each gets a database of its own. A test that stops a server takes it from
// Servers that no other test uses at the time.
package origintest

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	_ "github.com/go-sql-driver/mysql" // the drivers of Database.DB
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"heatsink/internal/testutil/redistest"
)

// Kind is a make of database.
type Kind string

// The kinds.
const (
	SQLite   Kind = "sqlite"
	MariaDB  Kind = "mariadb"
	Postgres Kind = "postgres"
)

// Password is in the URL of every database on a server, which checks it.
const Password = "s3cret-of-the-origin"

const user = "heatsink"

// Kinds returns every kind.
func Kinds() []Kind { return []Kind{SQLite, MariaDB, Postgres} }

// Servers starts a server of each kind when it is first needed. The zero value
// is ready, any goroutine may use it, and TestMain calls Close.
type Servers struct {
	mariadb, postgres server
	databases         atomic.Int64
}

// Close stops the servers and removes their files.
func (s *Servers) Close() {
	s.mariadb.remove()
	s.postgres.remove()
}

// Each runs test on a new database of each kind, as parallel subtests.
func (s *Servers) Each(t *testing.T, test func(*testing.T, *Database)) {
	for _, kind := range Kinds() {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, s.Database(t, kind))
		})
	}
}

// Database is a database that belongs to one test. Its methods fail that test,
// and so must be called on its goroutine.
type Database struct {
	Kind Kind
	URL  string  // for an origin's url
	DB   *sql.DB // the test's own connections

	t       testing.TB
	name    string    // on the server, or SQLite's file
	server  *server   // nil for SQLite
	lock    *sql.Conn // held while SQLite is stopped
	stopped bool
	texts   *sql.DB // for Text; nil for SQLite
}

// Database makes an empty database.
func (s *Servers) Database(t testing.TB, kind Kind) *Database {
	t.Helper()
	d := &Database{Kind: kind, t: t}
	var err error
	if kind == SQLite {
		path := filepath.Join(t.TempDir(), "origin.db")
		d.name = path
		d.URL = "sqlite://" + path + "?_pragma=synchronous(off)"
		d.DB, err = sql.Open("sqlite", path+"?_pragma=busy_timeout(10000)&_pragma=synchronous(off)")
	} else {
		redistest.Slow(t, "an SQL server")
		if d.server = &s.mariadb; kind == Postgres {
			d.server = &s.postgres
		}
		d.name = "test" + strconv.FormatInt(s.databases.Add(1), 10)
		if d.URL, d.DB, err = d.server.create(kind, d.name); err == nil {
			d.texts, err = d.server.open(d.name)
		}
	}
	if err != nil {
		t.Fatalf("no %s to test against: %v\nRun `make test`, which installs it.", kind, err)
	}
	if d.texts != nil {
		d.texts.SetMaxIdleConns(1)
	}
	t.Cleanup(func() {
		d.Restart()
		if d.DB.Close(); d.texts != nil {
			d.texts.Close()
		}
	})
	d.Exec("CREATE TABLE origintest (n INTEGER)") // SQLite makes its file at the first write
	return d
}

// SQL rewrites each ? in a query as the database's own placeholder.
func (d *Database) SQL(query string) string {
	for n := 1; d.Kind == Postgres && strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", "$"+strconv.Itoa(n), 1)
	}
	return query
}

// Exec runs a statement, whose placeholders are ?.
func (d *Database) Exec(statement string, args ...any) {
	d.t.Helper()
	if _, err := d.DB.Exec(d.SQL(statement), args...); err != nil {
		d.t.Fatalf("%s: %v", statement, err)
	}
}

// Text returns the one value that a query gives.
func (d *Database) Text(query string, args ...any) (value string) {
	d.t.Helper()
	// Tests poll with this, and PostgreSQL forks for each connection, so one is kept.
	// A restart or a Disconnect may have ended it.
	if d.texts != nil {
		if d.texts.QueryRow(d.SQL(query), args...).Scan(&value) == nil {
			return value
		}
	}
	if err := d.DB.QueryRow(d.SQL(query), args...).Scan(&value); err != nil {
		d.t.Fatalf("%s: %v", query, err)
	}
	return value
}

// Fill inserts n rows into a table. row gives the SQL of the values of each,
// numbered from 1, as in "7, 'seven'".
func (d *Database) Fill(table string, n int, row func(i int) string) {
	d.t.Helper()
	const perStatement = 500
	for from := 1; from <= n; from += perStatement {
		var rows []string
		for i := from; i <= min(n, from+perStatement-1); i++ {
			rows = append(rows, row(i))
		}
		d.Exec(fmt.Sprintf("INSERT INTO %s VALUES (%s)", table, strings.Join(rows, "), (")))
	}
}

// Stop ends the server as a crash would, with every database on it. An SQLite
// file is locked instead, so that queries time out.
func (d *Database) Stop() {
	d.t.Helper()
	if d.stopped = true; d.server != nil {
		d.server.stop()
		return
	}
	var err error
	if d.lock, err = d.DB.Conn(context.Background()); err == nil {
		_, err = d.lock.ExecContext(context.Background(), "BEGIN EXCLUSIVE")
	}
	if err != nil {
		d.t.Fatal(err)
	}
}

// Restart undoes Stop, at the same address and with all that was committed. The
// end of the test does so too.
func (d *Database) Restart() {
	d.t.Helper()
	var err error
	switch {
	case !d.stopped:
	case d.server != nil:
		err = d.server.restart()
	default:
		_, err = d.lock.ExecContext(context.Background(), "ROLLBACK")
		d.lock.Close()
	}
	if d.stopped = false; err != nil {
		d.t.Fatal(err)
	}
}
