package origin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The ledger is a table of heatsink's own. A writer advances its row in the same
// transaction as its other writes, so the row tells whether those were committed.
const (
	ledgerTable   = "heatsink_ledger"
	ledgerVersion = 1
	maxLedgerID   = 64

	// fenceWait lets a transaction that is about to commit do so.
	fenceWait = time.Second
	// A Fence deletes up to maxPruned rows that have not been written for ledgerKeeps.
	ledgerKeeps = 7 * 24 * time.Hour
	maxPruned   = 32
)

var errRolledBack = errors.New("only a trial")

// Page is one row of the ledger.
type Page struct {
	N     int64
	State []byte // JSON text; empty until the first Advance
}

// ledgerDialect is the SQL that differs between the databases.
type ledgerDialect struct {
	idType, stateType, options string
	exists                     string
	now                        string // in Unix seconds, so that no sidecar's clock matters
	onConflict                 string
}

func (o *Origin) ledgerDialect() ledgerDialect {
	switch o.Kind() {
	case MySQL:
		// Bytes are safe from the collation and from the connection's character set.
		return ledgerDialect{
			idType: "VARBINARY(64)", stateType: "LONGBLOB", options: " ENGINE=InnoDB",
			exists: "SELECT count(*) FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = '" + ledgerTable + "'",
			now:    "UNIX_TIMESTAMP()", onConflict: "ON DUPLICATE KEY UPDATE",
		}
	case Postgres:
		return ledgerDialect{
			idType: "VARCHAR(64)", stateType: "TEXT",
			exists: "SELECT count(to_regclass('" + ledgerTable + "'))",
			now:    "CAST(extract(epoch FROM now()) AS BIGINT)", onConflict: "ON CONFLICT (id) DO UPDATE SET",
		}
	}
	return ledgerDialect{
		idType: "VARCHAR(64)", stateType: "TEXT",
		exists: "SELECT count(*) FROM sqlite_schema WHERE name = '" + ledgerTable + "'",
		now:    "unixepoch()", onConflict: "ON CONFLICT (id) DO UPDATE SET",
	}
}

// ledgerSQL fills in <table>, <now> and the placeholders of a statement.
func (o *Origin) ledgerSQL(statement string) string {
	statement = strings.ReplaceAll(statement, "<table>", ledgerTable)
	statement = strings.ReplaceAll(statement, "<now>", o.ledgerDialect().now)
	for n := 1; o.Kind() == Postgres && strings.Contains(statement, "?"); n++ {
		statement = strings.Replace(statement, "?", "$"+strconv.Itoa(n), 1)
	}
	return statement
}

// LedgerStatement returns the statement that creates the ledger, on one line.
func (o *Origin) LedgerStatement() string {
	d := o.ledgerDialect()
	return fmt.Sprintf("CREATE TABLE %s (id %s NOT NULL PRIMARY KEY, version INTEGER NOT NULL, n BIGINT NOT NULL, state %s NOT NULL, written_at BIGINT NOT NULL)%s",
		ledgerTable, d.idType, d.stateType, d.options)
}

// Fence adds 1 to the n of the ledger's row id and returns that row, so that no
// transaction that began earlier can Advance it. It creates the table and the row
// if they are missing. id is at most 64 bytes of ASCII.
func (o *Origin) Fence(ctx context.Context, id string) (page Page, err error) {
	if o.db == nil {
		return Page{}, o.describe(errNotSQL)
	} else if len(id) > maxLedgerID {
		return Page{}, o.describe(refusef("a ledger id has at most %d bytes", maxLedgerID))
	}
	err = o.admit(ctx, func() error {
		if err := o.ensureLedger(ctx); err != nil {
			return err
		}
		err := o.onLedger(ctx, fenceWait, func(tx *Tx) (err error) {
			page, err = tx.fence(id)
			return err
		})
		if err == nil {
			o.pruneLedger(ctx)
		}
		return err
	})
	if err != nil {
		return Page{}, err
	}
	return page, nil
}

// Advance sets the ledger's row id to n+1 and state, or returns ErrOvertaken if it no longer has n.
func (tx *Tx) Advance(id string, n int64, state []byte) error {
	return tx.step(func() error {
		update := tx.s.o.ledgerSQL("UPDATE <table> SET n = n + 1, state = ?, written_at = <now> WHERE id = ? AND n = ?")
		switch matched, err := tx.write(update, ownText(string(state)), ownText(id), Int(n)); {
		case denied(err), isMySQL(err, mysqlNoTable), isPostgres(err, "42P01"),
			err != nil && strings.Contains(err.Error(), "no such table"): // SQLite has no code for it
			return marked{ErrNoLedger, err}
		case err == nil && matched == 0:
			return ErrOvertaken
		default:
			return err
		}
	})
}

// CheckLedger reports whether the ledger exists, and the error that Fence would
// give, as far as that can be known without changing anything.
func (o *Origin) CheckLedger(ctx context.Context) (exists bool, err error) {
	err = o.Transact(ctx, fenceWait, func(tx *Tx) error {
		return cmp.Or(tx.step(func() (err error) {
			if exists, err = tx.ledgerExists(); err == nil {
				err = tx.tryLedger(exists)
			}
			return unusableLedger(err)
		}), errRolledBack)
	})
	if errors.Is(err, errRolledBack) {
		err = nil
	}
	return exists, err
}

// tryLedger does what Fence does, in a transaction that must be rolled back.
func (tx *Tx) tryLedger(exists bool) error {
	o := tx.s.o
	if !exists && o.Kind() == MySQL {
		// A CREATE would commit. Preparing a statement checks its rights, before it looks for the table.
		if _, err := tx.s.statement(tx.ctx, o.LedgerStatement()); err != nil {
			return err
		}
		if _, err := tx.s.statement(tx.ctx, o.fenceSQL()); !isMySQL(err, mysqlNoTable) {
			return err
		}
		return nil
	}
	if !exists {
		if _, err := tx.write(o.LedgerStatement()); err != nil {
			return err
		}
	}
	_, err := tx.fence("check")
	return err
}

// onLedger runs work as the one step of a transaction. It needs a turn.
func (o *Origin) onLedger(ctx context.Context, wait time.Duration, work func(*Tx) error) error {
	own, failure := o.transact(ctx, wait, func(tx *Tx) error {
		return tx.step(func() error { return unusableLedger(work(tx)) })
	})
	return cmp.Or(own, failure)
}

// unusableLedger blames the table for a refusal, since the statements are our own.
func unusableLedger(err error) error {
	if denied(err) || errors.Is(classifyInTx(err), ErrRefused) {
		return marked{ErrNoLedger, err}
	}
	return err
}

// ensureLedger looks first, because even CREATE TABLE IF NOT EXISTS takes the right to create.
func (o *Origin) ensureLedger(ctx context.Context) error {
	wait := o.cfg.Timeout // for another sidecar that is creating it
	if o.Kind() == SQLite {
		wait = fenceWait // for any writer
	}
	ensure := func(tx *Tx) error {
		return tx.inQueue(wait, func() error {
			exists, err := tx.ledgerExists()
			if err == nil && !exists {
				_, err = tx.s.exec(tx.ctx, o.LedgerStatement(), nil)
			}
			return err
		})
	}
	err := o.onLedger(ctx, wait, ensure)
	if errors.Is(err, ErrNoLedger) { // the other may have been first
		err = o.onLedger(ctx, wait, ensure)
	}
	return err
}

func (tx *Tx) ledgerExists() (bool, error) {
	var tables int
	err := tx.s.scanOne(tx.ctx, tx.s.o.ledgerDialect().exists, nil, &tables)
	return tables > 0, err
}

func (o *Origin) fenceSQL() string {
	return o.ledgerSQL(fmt.Sprintf("INSERT INTO <table> (id, version, n, state, written_at) VALUES (?, %d, 1, '', <now>) %s n = <table>.n + 1, written_at = <now>",
		ledgerVersion, o.ledgerDialect().onConflict))
}

func (tx *Tx) fence(id string) (page Page, err error) {
	if _, err := tx.write(tx.s.o.fenceSQL(), ownText(id)); err != nil {
		return Page{}, err
	}
	var version int
	err = tx.s.scanOne(tx.ctx, tx.s.o.ledgerSQL("SELECT version, n, state FROM <table> WHERE id = ?"), []Column{ownText(id)}, &version, &page.N, &page.State)
	if err == nil && version != ledgerVersion {
		err = fmt.Errorf("%w: its row has format %d, and this version of heatsink knows only %d", ErrNoLedger, version, ledgerVersion)
	}
	if len(page.State) == 0 {
		page.State = nil
	}
	return page, err
}

// pruneLedger deletes each old row by itself, so that a locked one does not keep
// the others. What it cannot delete is left to the next Fence.
func (o *Origin) pruneLedger(ctx context.Context) {
	isOld := fmt.Sprintf("written_at < <now> - %d", seconds(ledgerKeeps))
	var ids []string
	err := o.onLedger(ctx, 0, func(tx *Tx) error {
		return tx.s.eachRow(tx.ctx, o.ledgerSQL(fmt.Sprintf("SELECT id FROM <table> WHERE %s LIMIT %d", isOld, maxPruned)), nil, func(row []Column) error {
			ids = append(ids, row[0].Value)
			return nil
		})
	})
	for _, id := range ids {
		if err != nil && !errors.Is(err, ErrLocked) && !errors.Is(err, ErrAbsent) {
			return
		}
		err = o.onLedger(ctx, 0, func(tx *Tx) error {
			// On MySQL only a SELECT can be told not to wait.
			_, err := tx.lockRow(o.ledgerSQL("SELECT n FROM <table> WHERE id = ?"), []Column{ownText(id)})
			if err == nil {
				_, err = tx.write(o.ledgerSQL("DELETE FROM <table> WHERE id = ? AND "+isOld), ownText(id))
			}
			return err
		})
	}
}

// ownText is Arg for a column that is known to hold text.
func ownText(text string) Column { return Column{Value: text, Type: Text, exact: text} }
