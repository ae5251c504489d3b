package origin

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// connLifetime lets connections follow a name to its new host, and ends them
// before a server or a firewall does.
const connLifetime = 3 * time.Minute

func openDB(cfg Config) (*sql.DB, error) {
	db, err := openDriver(cfg)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(cfg.MaxConns)
	db.SetMaxIdleConns(cfg.MaxConns)
	db.SetConnMaxLifetime(connLifetime)
	return db, nil
}

func openDriver(cfg Config) (*sql.DB, error) {
	switch a := cfg.Address; a.kind {
	case MySQL:
		c, err := mysqlConfig(a.url())
		if err != nil {
			return nil, err
		}
		// A COMMIT takes no context. The second is MySQL's shortest wait for a lock.
		c.ReadTimeout, c.WriteTimeout = 2*cfg.Timeout+time.Second, 2*cfg.Timeout
		connector, err := mysql.NewConnector(c)
		if err != nil {
			return nil, err
		}
		return sql.OpenDB(connector), nil
	case Postgres:
		c, err := postgresConfig(a.raw)
		if err != nil {
			return nil, err
		}
		return stdlib.OpenDB(*c), nil
	default:
		return sql.Open("sqlite", sqliteName(a.url(), cfg.Timeout))
	}
}

func mysqlConfig(u *url.URL) (*mysql.Config, error) {
	if u.Hostname() == "" {
		return nil, errors.New("want a host, as in mysql://user:password@db.internal/shop")
	}
	if u.Query().Has("interpolateParams") || u.Query().Has("multiStatements") {
		return nil, errors.New("interpolateParams and multiStatements cannot be set: arguments are always bound")
	}
	c, err := mysql.ParseDSN("/?" + mysqlOptions(u.Query()))
	if err != nil {
		return nil, errors.New("the MySQL driver does not accept the options after ?")
	}
	c.Net, c.Addr = "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306"))
	c.TLS = nil // it is made again from its name, for this host
	c.User, c.DBName = u.User.Username(), strings.TrimPrefix(u.Path, "/")
	c.Passwd, _ = u.User.Password()
	c.ClientFoundRows = true // count the rows that match, as the others do
	c.RejectReadOnly = false // it would report a read-only server as a broken connection
	c.Logger = &mysql.NopLogger{}
	return c, nil
}

// mysqlOptions writes options as the driver reads them. It decodes only some values,
// so the commas of charset and the µ of a duration must stay as they are.
func mysqlOptions(options url.Values) string {
	return strings.NewReplacer("%2C", ",", "%C2%B5", "µ").Replace(options.Encode())
}

func postgresConfig(text string) (*pgx.ConnConfig, error) {
	c, err := pgx.ParseConfig(text)
	if err != nil {
		return nil, errors.New("the PostgreSQL driver does not accept the URL; check its port, its options and the files that they name")
	}
	if c.DefaultQueryExecMode == pgx.QueryExecModeSimpleProtocol {
		return nil, errors.New("simple_protocol cannot be set: arguments are always bound; use default_query_exec_mode=exec")
	}
	if c.RuntimeParams["application_name"] == "" {
		c.RuntimeParams["application_name"] = "heatsink"
	}
	return c, nil
}

func sqlitePath(u *url.URL) string { return cmp.Or(u.Opaque, u.Host+u.Path) }

// sqliteName opens a file that must exist, since a mistyped path would otherwise
// make an empty database. A transaction takes its lock at once, where it can wait.
func sqliteName(u *url.URL, timeout time.Duration) string {
	options := u.Query()
	options.Set("mode", cmp.Or(options.Get("mode"), "rw"))
	options.Set("_txlock", "immediate")
	options.Add("_pragma", fmt.Sprintf("busy_timeout(%d)", timeout.Milliseconds()))
	return "file:" + (&url.URL{Path: sqlitePath(u)}).EscapedPath() + "?" + options.Encode()
}
