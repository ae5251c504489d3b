package origintest

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"strings"
)

// LimitedURL is URL for a user who may read and write every table, also those that are
// made later, and may create none. SQLite has no users, so there it skips the test.
func (d *Database) LimitedURL() string {
	d.t.Helper()
	limited := d.LimitedUser()
	switch d.Kind {
	case SQLite:
		d.t.Skip("SQLite has no users")
	case MariaDB:
		d.Exec(fmt.Sprintf("GRANT SELECT, INSERT, UPDATE, DELETE ON %s.* TO %s IDENTIFIED BY '%s'", d.name, limited, Password))
	case Postgres:
		if d.Text("SELECT count(*) FROM pg_roles WHERE rolname = ?", limited) == "0" {
			d.Exec(fmt.Sprintf("CREATE USER %s PASSWORD '%s'", limited, Password))
		}
		d.Exec("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
		d.Exec("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO " + limited)
		d.Exec("ALTER DEFAULT PRIVILEGES GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO " + limited)
	}
	return strings.Replace(d.URL, "//"+user+":", "//"+limited+":", 1)
}

// LimitedUser names the user of LimitedURL, for a GRANT or a REVOKE.
func (d *Database) LimitedUser() string { return "limited_" + d.name }

// SetReadOnly makes this database refuse all writes, the test's too, with the error
// of a read-only one, or take them again. No transaction of the test's may be open.
func (d *Database) SetReadOnly(on bool) {
	d.t.Helper()
	var err error
	switch d.Kind {
	case SQLite:
		err = d.setSQLiteReadOnly(on)
	case MariaDB:
		d.setMariaDBReadOnly(on)
	case Postgres:
		// Only new sessions get the setting.
		err = d.server.exec(fmt.Sprintf("ALTER DATABASE %s SET default_transaction_read_only = %t", d.name, on))
		d.Disconnect()
	}
	if err != nil {
		d.t.Fatal(err)
	}
}

// Disconnect ends every session of this database on its server, as a restart would.
func (d *Database) Disconnect() {
	d.t.Helper()
	others := "SELECT coalesce(min(id), 0) FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"
	kill := "KILL %s"
	if d.Kind == Postgres {
		others = "SELECT coalesce(min(pid), 0) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
		kill = "SELECT pg_terminate_backend(%s)"
	}
	// Each new connection would find the last one still closing, so one does it all.
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := d.DB.Conn(ctx)
	if err != nil {
		d.t.Fatal(err)
	}
	defer conn.Close()
	for {
		var id string
		if err := conn.QueryRowContext(ctx, others).Scan(&id); err != nil {
			d.t.Fatal(err)
		} else if id == "0" {
			return
		}
		_, _ = conn.ExecContext(ctx, fmt.Sprintf(kill, id)) // it may have ended by itself
	}
}

// setMariaDBReadOnly uses triggers on the tables that exist, since read_only is for the whole server.
func (d *Database) setMariaDBReadOnly(on bool) {
	d.t.Helper()
	tables := d.Text("SELECT group_concat(table_name) FROM information_schema.tables WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE'")
	for table := range strings.SplitSeq(tables, ",") {
		for _, write := range []string{"INSERT", "UPDATE", "DELETE"} {
			name := "read_only_" + table + "_" + write
			if !on {
				d.Exec("DROP TRIGGER IF EXISTS " + name)
				continue
			}
			d.Exec(fmt.Sprintf("CREATE OR REPLACE TRIGGER %s BEFORE %s ON %s FOR EACH ROW "+
				"SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1290, MESSAGE_TEXT = 'read-only'", name, write, table))
		}
	}
}

// setSQLiteReadOnly gives the file a format that SQLite may read and not write. Unlike
// the file's mode, that holds for root and for open connections. One that has seen it
// stays read-only.
func (d *Database) setSQLiteReadOnly(on bool) error {
	const writeVersionAt, changeCounterAt = 18, 24
	d.DB.SetMaxIdleConns(0)
	conn, err := d.DB.Conn(context.Background())
	if err != nil {
		return err
	}
	defer conn.Close() // which rolls back
	// It keeps writers out, and fails if the file is read-only already.
	if _, err := conn.ExecContext(context.Background(), "BEGIN EXCLUSIVE"); err != nil && !strings.Contains(err.Error(), "readonly") {
		return err
	}
	file, err := os.OpenFile(d.name, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	header := make([]byte, changeCounterAt+4)
	if _, err := file.ReadAt(header, 0); err != nil {
		return err
	}
	if header[writeVersionAt] = 1; on {
		header[writeVersionAt] = 3
	}
	binary.BigEndian.PutUint32(header[changeCounterAt:], binary.BigEndian.Uint32(header[changeCounterAt:])+1)
	_, err = file.WriteAt(header, 0)
	return err
}
