package origintest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/go-sql-driver/mysql"
)

// patience bounds a server's start. Only a failing test waits so long.
const patience = time.Minute

var errExited = errors.New("exited at once")

// server is a MariaDB or a PostgreSQL, with its files.
type server struct {
	mu      sync.Mutex
	kind    Kind // "" until it is first needed
	dir     string
	port    int
	process *process // nil while stopped
	err     error    // why it could not be set up
}

// create makes a database, after setting the server up if need be.
func (s *server) create(kind Kind, name string) (url string, db *sql.DB, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kind == "" {
		s.kind = kind
		s.err = s.setUp()
	}
	if s.err != nil {
		return "", nil, s.err
	}
	if err := s.exec("CREATE DATABASE " + name); err != nil {
		return "", nil, err
	}
	db, err = s.open(name)
	return s.url(name), db, err
}

func (s *server) setUp() (err error) {
	if s.dir, err = os.MkdirTemp("", "origintest"); err != nil {
		return err
	}
	if err := giveAway(s.dir); err != nil {
		return err
	}
	if err := s.initialize(); err != nil {
		return err
	}
	// Neither server picks a port itself, and another process may take ours first.
	for range 10 {
		if s.port, err = freePort(); err == nil {
			err = s.launch()
		}
		if !errors.Is(err, errExited) {
			break
		}
	}
	return err
}

func (s *server) initialize() error {
	if s.kind == Postgres {
		if err := os.WriteFile(s.path("password"), []byte(Password), 0o644); err != nil {
			return err
		}
		return s.run("initdb", "--pgdata", s.path("data"), "--no-sync", "--encoding", "UTF8", "--locale", "C",
			"--username", user, "--pwfile", s.path("password"), "--auth", "password")
	}
	grant := fmt.Sprintf("GRANT ALL ON *.* TO '%s'@'127.0.0.1' IDENTIFIED BY '%s' WITH GRANT OPTION;\n", user, Password)
	if err := os.WriteFile(s.path("init.sql"), []byte(grant), 0o644); err != nil {
		return err
	}
	return s.run("mariadb-install-db", append(s.mariadbOptions(), "--skip-test-db")...)
}

// mariadbOptions leave out every sync. What is committed still outlives a kill.
func (s *server) mariadbOptions() []string {
	return []string{
		"--no-defaults", "--datadir=" + s.path("data"), "--tmpdir=" + s.dir, "--skip-name-resolve", "--debug-no-sync",
		"--innodb-log-file-size=16M", "--innodb-buffer-pool-size=64M", "--innodb-flush-log-at-trx-commit=2",
		"--innodb-flush-method=nosync", "--innodb-use-native-aio=0", "--character-set-server=utf8mb4",
	}
}

// launch starts the process and waits until it answers.
func (s *server) launch() error {
	port := strconv.Itoa(s.port)
	name, crash, args := "mariadbd", syscall.SIGKILL, append(s.mariadbOptions(),
		"--bind-address=127.0.0.1", "--port="+port, "--socket="+s.path("socket"), "--init-file="+s.path("init.sql"))
	if s.kind == Postgres {
		// SIGKILL would leave its other processes running.
		name, crash, args = "postgres", syscall.SIGQUIT, []string{
			"-D", s.path("data"), "-h", "127.0.0.1", "-p", port, "-k", "", "-F", "-c", "shared_buffers=32MB",
		}
	}
	p, err := startProcess(s.dir, crash, findProgram(name), args)
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		switch err := s.exec("SELECT 1"); {
		case p.exited():
			return fmt.Errorf("%s %w:\n%s", name, errExited, p.output())
		case err == nil:
			s.process = p
			return nil
		case time.Now().After(deadline):
			p.kill()
			return fmt.Errorf("%s does not answer: %w\n%s", name, err, p.output())
		}
	}
}

func (s *server) run(name string, args ...string) error {
	p, err := startProcess(s.dir, syscall.SIGKILL, findProgram(name), args)
	if err != nil {
		return err
	}
	if <-p.done; !p.cmd.ProcessState.Success() {
		return fmt.Errorf("%s failed:\n%s", name, p.output())
	}
	return nil
}

func (s *server) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process != nil {
		s.process.kill()
		s.process = nil
	}
}

func (s *server) restart() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The kernel may have lent the port to an outgoing connection meanwhile.
	for deadline := time.Now().Add(patience); s.process == nil && time.Now().Before(deadline); {
		if err = s.launch(); !errors.Is(err, errExited) {
			break
		}
	}
	return err
}

func (s *server) remove() {
	if s.stop(); s.dir != "" {
		_ = os.RemoveAll(s.dir) // no test is left to fail
	}
}

func (s *server) path(name string) string { return filepath.Join(s.dir, name) }

func (s *server) url(database string) string {
	if s.kind == Postgres {
		return fmt.Sprintf("postgres://%s:%s@127.0.0.1:%d/%s?sslmode=disable", user, Password, s.port, database)
	}
	return fmt.Sprintf("mysql://%s:%s@127.0.0.1:%d/%s", user, Password, s.port, database)
}

// open keeps no idle connection, which a restart would break.
func (s *server) open(database string) (db *sql.DB, err error) {
	if s.kind == Postgres {
		if db, err = sql.Open("pgx", s.url(database)); err != nil {
			return nil, err
		}
	} else {
		cfg := mysql.NewConfig()
		cfg.User, cfg.Passwd, cfg.DBName, cfg.Logger = user, Password, database, &mysql.NopLogger{}
		cfg.Net, cfg.Addr = "tcp", "127.0.0.1:"+strconv.Itoa(s.port)
		connector, err := mysql.NewConnector(cfg)
		if err != nil {
			return nil, err
		}
		db = sql.OpenDB(connector)
	}
	db.SetMaxIdleConns(0)
	return db, nil
}

func (s *server) exec(statement string) error {
	db, err := s.open(map[Kind]string{MariaDB: "mysql", Postgres: "postgres"}[s.kind])
	if err != nil {
		return err
	}
	defer db.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, err = db.ExecContext(ctx, statement)
	return err
}

// findProgram also looks where Debian keeps servers.
func findProgram(name string) string {
	versions, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name)
	for _, candidate := range append([]string{name, "/usr/sbin/" + name}, versions...) {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	return name
}

func freePort() (int, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port, nil
}
