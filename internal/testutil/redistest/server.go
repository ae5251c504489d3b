package redistest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// serverVariable names the server binary to test against, if it is not the
// redis-server on the PATH.
const serverVariable = "HEATSINK_TEST_SERVER"

// Server is a Redis process that belongs to one test.
type Server struct {
	Addr   string // host:port, on loopback
	Port   int
	Socket string // path of its Unix socket

	// Password is what Do logs in with. Start takes it from --requirepass;
	// a test that changes the password afterwards must set it.
	Password string

	t            testing.TB
	binary       string
	major, minor int
	dir          string
	args         []string
	sentinel     string   // its configuration, if it is a sentinel
	process      *process // nil while stopped
	frozen       bool
}

// Start runs an empty server without persistence until the test ends. args are
// added to its command line, as in Start(t, "--maxmemory", "4mb").
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	return start(&Server{t: t, args: args})
}

func start(s *Server) *Server {
	t := s.t
	t.Helper()
	s.Password = s.option("--requirepass")
	if err := s.identify(); err != nil {
		t.Fatalf("no Redis to test against: %v\nRun `make test`, which installs one, or set %s to a server binary.",
			err, serverVariable)
	}

	// t.TempDir holds the test's name, which can make too long a socket path.
	dir, err := os.MkdirTemp("", "redistest")
	if err != nil {
		t.Fatal(err)
	}
	s.dir, s.Socket = dir, filepath.Join(dir, "redis.sock")
	t.Cleanup(func() {
		s.Stop()
		if err := os.RemoveAll(dir); err != nil {
			t.Error(err)
		}
	})

	// Redis cannot pick a port itself, and another process may take ours
	// before Redis has bound it.
	for range 10 {
		s.Port = freePort(t, s.option("--cluster-enabled") == "yes")
		s.Addr = loopback(s.Port)
		if err = s.launch(); !errors.Is(err, errExited) {
			break
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// Stop kills the server, as a crash would, and waits until it is gone.
func (s *Server) Stop() {
	if s.process != nil {
		s.process.kill()
		s.process, s.frozen = nil, false
	}
}

// Restart kills the server if it runs, and starts it anew at the same addresses.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	var err error
	// The kernel may have lent the port to an outgoing connection meanwhile.
	poll(func() bool {
		err = s.launch()
		return !errors.Is(err, errExited)
	})
	if err != nil {
		s.t.Fatal(err)
	}
}

// Freeze suspends the server. Its connections stay open and new ones are
// accepted by the kernel, but nothing is answered until Thaw.
func (s *Server) Freeze() {
	s.t.Helper()
	s.signal(syscall.SIGSTOP)
	s.frozen = true
	Eventually(s.t, "Redis to freeze", s.process.suspended)
}

// Thaw lets a frozen server go on.
func (s *Server) Thaw() {
	s.t.Helper()
	s.signal(syscall.SIGCONT)
	s.frozen = false
}

// AtLeast reports whether the server is compatible with that version of Redis
// or a later one. Valkey, whatever its own version, stands for Redis 7.2.
func (s *Server) AtLeast(major, minor int) bool {
	return s.major > major || s.major == major && s.minor >= minor
}

// Do runs one command on a connection of its own, logged in and without TLS, and
// returns the exact reply.
func (s *Server) Do(args ...string) string {
	s.t.Helper()
	reply, err := s.tryDo(args...)
	if err != nil {
		s.t.Fatalf("%.60q on %s: %v", args[:min(len(args), 8)], s.Addr, err)
	}
	return reply
}

func (s *Server) tryDo(args ...string) (string, error) {
	c, err := dial(s.t, s.Socket)
	if err != nil {
		return "", err
	}
	defer c.Close()
	if s.Password != "" {
		_, _ = c.TryDo("AUTH", s.Password) // if this fails, so does the command
	}
	return c.TryDo(args...)
}

// Must is Do for a command that has to succeed.
func (s *Server) Must(args ...string) string {
	s.t.Helper()
	reply := s.Do(args...)
	if reply[0] == '-' {
		s.t.Fatalf("%q on %s: %s", args[:min(len(args), 6)], s.Addr, reply)
	}
	return reply
}

// option returns the last value given for a command-line option, or "".
func (s *Server) option(name string) string {
	for i := len(s.args) - 2; i >= 0; i-- {
		if s.args[i] == name {
			return s.args[i+1]
		}
	}
	return ""
}

// Calls returns how often the server has run a command, such as "get" or
// "client". From Redis 7 on, it can also count a subcommand: "client|id".
func (s *Server) Calls(command string) (total int) {
	s.t.Helper()
	command = strings.ToLower(command)
	for name, calls := range s.CallsByName() {
		if name == command || strings.HasPrefix(name, command+"|") {
			total += calls
		}
	}
	return total
}

// CallsByName returns the count of each command or subcommand that has run.
func (s *Server) CallsByName() map[string]int {
	s.t.Helper()
	all := map[string]int{}
	for line := range strings.Lines(s.Must("INFO", "commandstats")) {
		if line, isCount := strings.CutPrefix(line, "cmdstat_"); isCount {
			name, stats, _ := strings.Cut(line, ":calls=")
			calls, _, _ := strings.Cut(stats, ",")
			all[name] = Number(s.t, calls)
		}
	}
	return all
}

// Info returns a number from a section of INFO.
func (s *Server) Info(section, field string) int {
	s.t.Helper()
	_, rest, found := strings.Cut(s.Must("INFO", section), "\n"+field+":")
	if !found {
		s.t.Fatalf("INFO %s has no %s", section, field)
	}
	value, _, _ := strings.Cut(rest, "\r")
	return Number(s.t, value)
}

// Keys returns the names that match a pattern.
func (s *Server) Keys(pattern string) []string {
	s.t.Helper()
	return Bulks(s.Must("KEYS", pattern))
}

// versions has, by binary, a function that runs --version once.
var versions sync.Map

// identify finds the server binary and learns its version.
func (s *Server) identify() error {
	s.binary = cmp.Or(os.Getenv(serverVariable), "redis-server")
	ask, _ := versions.LoadOrStore(s.binary, sync.OnceValues(exec.Command(s.binary, "--version").Output))
	out, err := ask.(func() ([]byte, error))()
	if err != nil {
		return err
	}
	product, version, _ := strings.Cut(string(out), " v=")
	if _, err := fmt.Sscanf(version, "%d.%d", &s.major, &s.minor); err != nil {
		return fmt.Errorf("%s --version printed %q", s.binary, out)
	}
	if !strings.HasPrefix(product, "Redis") {
		s.major, s.minor = 7, 2
	}
	return nil
}

var errExited = errors.New("exited at once")

// launch starts the process and waits until it answers.
func (s *Server) launch() error {
	args, err := s.baseArgs()
	if err != nil {
		return err
	}
	p, err := startProcess(s.binary, append(args, s.args...), filepath.Join(s.dir, "redis.log"))
	if err != nil {
		return err
	}

	answered := poll(func() bool { return p.exited() || s.answers() })
	switch {
	case p.exited():
		return fmt.Errorf("%s %w:\n%s", s.binary, errExited, p.output())
	case !answered:
		p.kill()
		return fmt.Errorf("%s does not answer:\n%s", s.binary, p.output())
	}
	s.process = p
	return nil
}

func (s *Server) baseArgs() ([]string, error) {
	args := []string{"--bind", "127.0.0.1", "--unixsocket", s.Socket, "--dir", s.dir}
	if s.option("--tls-cert-file") == "" {
		args = append(args, "--port", strconv.Itoa(s.Port))
	} else {
		args = append(args, "--port", "0", "--tls-port", strconv.Itoa(s.Port))
	}
	if s.sentinel != "" {
		path := filepath.Join(s.dir, "sentinel.conf")
		return append([]string{path, "--sentinel"}, args...), os.WriteFile(path, []byte(s.sentinel), 0o600)
	}
	args = append(args, "--save", "", "--appendonly", "no", "--repl-diskless-sync", "yes", "--repl-diskless-sync-delay", "0")
	if s.AtLeast(7, 0) {
		args = append(args, "--enable-debug-command", "yes")
	}
	return args, nil
}

// answers reports whether the server is ready. It asks on the Unix socket,
// because on the port it might reach whoever took it first.
func (s *Server) answers() bool {
	c, err := dial(s.t, s.Socket)
	if err != nil {
		return false
	}
	defer c.Close()
	reply, err := c.TryDo("DBSIZE") // a PING would show in Calls("ping")
	return err == nil && !strings.HasPrefix(reply, "-LOADING")
}

func (s *Server) signal(sig syscall.Signal) {
	s.t.Helper()
	if s.process == nil {
		s.t.Fatal("the server is stopped")
	}
	if err := s.process.cmd.Process.Signal(sig); err != nil {
		s.t.Fatal(err)
	}
}
