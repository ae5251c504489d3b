//go:build dist && linux

// Package dist tests what `make dist` has built, as a user would install it.
// It needs user namespaces, and changes nothing outside its temporary directories.
package dist

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"heatsink/internal/testutil/redistest"
)

const (
	repository = "../.."
	native     = "linux_" + runtime.GOARCH
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

// run runs a command in dir, and returns what it printed.
func run(t *testing.T, dir string, command ...string) string {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return strings.TrimSpace(string(output))
}

// built returns the absolute paths of the files in dist/ that match, at least one.
func built(t *testing.T, pattern string) []string {
	t.Helper()
	dist, err := filepath.Abs(filepath.Join(repository, "dist"))
	must(t, err)
	files, _ := filepath.Glob(filepath.Join(dist, pattern))
	if len(files) == 0 {
		t.Fatalf("make dist has built no %s", pattern)
	}
	return files
}

// nameOf splits heatsink_VERSION_OS_ARCH.tar.gz.
func nameOf(archive string) (version, system, arch string) {
	parts := strings.Split(strings.TrimSuffix(filepath.Base(archive), ".tar.gz"), "_")
	return parts[1], parts[2], parts[3]
}

// unpack returns the one directory in an archive.
func unpack(t *testing.T, archive string) string {
	t.Helper()
	dir := t.TempDir()
	run(t, dir, "tar", "-xzf", archive)
	return filepath.Join(dir, strings.TrimSuffix(filepath.Base(archive), ".tar.gz"))
}

// confined returns a command that runs with root as its /, with no environment,
// and as the image's user.
func confined(root string, command ...string) []string {
	return append([]string{"env", "-i", "unshare", "--map-user=65532", "--map-group=65532", "--root=" + root}, command...)
}

// sidecar is an installed heatsink, running in front of a Redis of its own.
type sidecar struct {
	*redistest.Program
	redis       *redistest.Server
	addr, admin string
}

func start(t *testing.T, command ...string) sidecar {
	t.Helper()
	s := sidecar{redis: redistest.Start(t)}
	s.Program = redistest.StartProgram(t, command[0], append(command[1:],
		"--upstream", s.redis.Addr, "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--log-format", "json")...)
	var ports []string
	redistest.Eventually(t, "the sidecar listens", func() bool {
		ports = regexp.MustCompile(`"listen":\["(.*?)"\],"admin":"(.*?)"`).FindStringSubmatch(s.Output())
		return ports != nil || s.Exited()
	})
	if ports == nil {
		t.Fatal("the sidecar did not start")
	}
	s.addr, s.admin = ports[1], ports[2]
	return s
}

// expectMainJob reads a key until the cache answers for Redis, sees a write made
// behind the sidecar's back, and stops it.
func (s sidecar) expectMainJob(t *testing.T) {
	t.Helper()
	const key, reads = "product:7", 200
	s.redis.Do("SET", key, "old")
	client := redistest.Dial(t, s.addr)
	redistest.Eventually(t, "the cache answers nine reads in ten", func() bool {
		before := s.redis.Calls("get")
		for range reads {
			if reply := client.Do("GET", key); reply != redistest.Bulk("old") {
				t.Fatalf("GET answered %q", reply)
			}
		}
		return s.redis.Calls("get")-before < reads/10
	})
	s.redis.Do("SET", key, "new")
	redistest.Eventually(t, "the new value shows", func() bool { return client.Do("GET", key) == redistest.Bulk("new") })

	s.Signal(syscall.SIGTERM)
	redistest.Eventually(t, "the sidecar stops", s.Exited)
}
