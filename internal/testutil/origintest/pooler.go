package origintest

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// PooledURL starts a PgBouncer in transaction mode for a PostgreSQL database, and
// returns the URL to reach it there. All of its clients share one session of the server.
func (d *Database) PooledURL() string {
	d.t.Helper()
	dir, err := os.MkdirTemp(d.server.dir, "pooler")
	if err == nil {
		err = giveAway(dir)
	}
	var url string
	for range 10 { // another process may take the port first
		if err == nil && url == "" {
			url, err = d.startPooler(dir)
		}
	}
	if url == "" {
		d.t.Fatalf("no PgBouncer to test against: %v\nRun `make test`, which installs it.", err)
	}
	return url
}

// startPooler returns no URL and no error if PgBouncer exits at once.
func (d *Database) startPooler(dir string) (url string, err error) {
	port, err := freePort()
	if err != nil {
		return "", err
	}
	config := filepath.Join(dir, "pgbouncer.ini")
	err = os.WriteFile(config, fmt.Appendf(nil, `[databases]
%s = host=127.0.0.1 port=%d user=%s password=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 1
`, d.name, d.server.port, user, Password, port), 0o644)
	if err != nil {
		return "", err
	}
	p, err := startProcess(dir, syscall.SIGKILL, findProgram("pgbouncer"), []string{config})
	if err != nil {
		return "", err
	}
	d.t.Cleanup(p.kill)
	url = strings.Replace(d.server.url(d.name), fmt.Sprintf(":%d/", d.server.port), fmt.Sprintf(":%d/", port), 1) + "&default_query_exec_mode=exec"
	db, err := sql.Open("pgx", url)
	if err != nil {
		return "", err
	}
	defer db.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for ; db.PingContext(ctx) != nil; time.Sleep(10 * time.Millisecond) {
		if p.exited() {
			d.t.Log(p.output())
			return "", nil
		} else if ctx.Err() != nil {
			return "", fmt.Errorf("it does not answer:\n%s", p.output())
		}
	}
	return url, nil
}
