package origin

import (
	"context"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/stdlib"
)

// firstUserType is the least OID of a type that PostgreSQL does not come with.
const firstUserType = 16384

// postgresText returns the text for parameter i of a query. Every value goes as text,
// which means the same in all of the driver's modes. Only bytea needs to be told apart.
func (s *session) postgresText(ctx context.Context, query string, i int, c Column) (string, error) {
	if t, ok := c.exact.(time.Time); ok && t.UTC().Year() <= 0 {
		return fmt.Sprintf("%04d%s BC", 1-t.UTC().Year(), t.UTC().Format("-01-02 15:04:05.999999Z07")), nil
	}
	if isText(c.Value) && !strings.Contains(c.Value, `\`) {
		return c.Value, nil
	}
	types, err := s.parameterTypes(ctx, query)
	if i < len(types) && types[i] == pgtype.ByteaOID {
		return `\x` + hex.EncodeToString([]byte(c.Value)), nil
	}
	return c.Value, err
}

// parameterTypes asks for the types of a query's parameters. A domain over bytea
// counts as bytea. The statement has no name, so it leaves nothing behind a pooler.
func (s *session) parameterTypes(ctx context.Context, query string) ([]uint32, error) {
	types, known := s.parameters[query]
	if known {
		return types, nil
	}
	err := s.withPostgres(func(conn *pgconn.PgConn) error {
		description, err := conn.Prepare(ctx, "", query, nil)
		if err == nil {
			types = description.ParamOIDs
		}
		return err
	})
	for i, oid := range types {
		var isBytea bool
		if oid >= firstUserType && err == nil {
			err = s.scanOne(ctx, "SELECT typsend = 'byteasend'::regproc FROM pg_catalog.pg_type WHERE oid = $1", []Column{Int(int64(oid))}, &isBytea)
		}
		if isBytea {
			types[i] = pgtype.ByteaOID
		}
	}
	if err != nil {
		return nil, err
	}
	if s.parameters == nil {
		s.parameters = map[string][]uint32{}
	}
	if len(s.parameters) < maxStatements {
		s.parameters[query] = types
	}
	return types, nil
}

// tryArguments returns ErrAbsent if PostgreSQL cannot read an argument as the type of
// its parameter, such as "abc" for an integer: no row has such an id. It binds them to an
// empty statement, since the query could fail in the same way over a row's data.
func (s *session) tryArguments(ctx context.Context, query string, args []Column) error {
	types, err := s.parameterTypes(ctx, query)
	if err != nil || len(types) != len(args) {
		return err
	}
	var doubtful [][]byte
	var theirTypes []uint32
	for i, arg := range args {
		if !surelyFits(arg.Value, types[i]) {
			doubtful, theirTypes = append(doubtful, append([]byte{}, arg.Value...)), append(theirTypes, types[i])
		}
	}
	if doubtful == nil {
		return nil
	}
	if s.tx != nil { // which an error would end
		if err := s.command(ctx, "SAVEPOINT heatsink"); err != nil {
			return err
		}
	}
	err = s.withPostgres(func(conn *pgconn.PgConn) error {
		return conn.ExecParams(ctx, "SELECT", doubtful, theirTypes, nil, nil).Read().Err
	})
	if isPostgres(err, "22") {
		err = ErrAbsent
	} else if err != nil {
		return err
	}
	if s.tx != nil {
		if err := s.command(ctx, "ROLLBACK TO heatsink; RELEASE heatsink"); err != nil {
			return err
		}
	}
	return err
}

// surelyFits spares the usual kinds of id the round trips of tryArguments.
func surelyFits(text string, oid uint32) bool {
	var err error
	switch oid {
	case pgtype.ByteaOID:
	case pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID:
		return isText(text)
	case pgtype.Int4OID:
		_, err = strconv.ParseInt(text, 10, 32)
	case pgtype.Int8OID:
		_, err = strconv.ParseInt(text, 10, 64)
	case pgtype.UUIDOID:
		var id pgtype.UUID
		return id.Scan(text) == nil && id.String() == text
	default:
		return false
	}
	return err == nil
}

func (s *session) withPostgres(use func(*pgconn.PgConn) error) error {
	return s.conn.Raw(func(raw any) error { return use(raw.(*stdlib.Conn).Conn().PgConn()) })
}
