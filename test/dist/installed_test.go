//go:build dist && linux

// Package dist tests what `make dist` has built, as a user would install it.
// It needs user namespaces, and changes nothing outside its temporary directories.
package dist

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const (
	repository = "../.."
	native     = "linux_" + runtime.GOARCH
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	rig.Must(t, err)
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
	rig.Must(t, err)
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
	*rig.Process
	redis *redistest.Server
}

func start(t *testing.T, command ...string) sidecar {
	t.Helper()
	redis := redistest.Start(t)
	return sidecar{rig.SpawnInstalled(t, command, redis.Addr, "--log-format", "json"), redis}
}

// expectMainJob reads a key until the cache answers for Redis, sees a write made
// behind the sidecar's back, and stops it.
func (s sidecar) expectMainJob(t *testing.T) {
	t.Helper()
	const key, reads = "product:7", 200
	s.redis.Do("SET", key, "old")
	client := s.Dial()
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
	client.Await("GET "+key, rig.Bulk("new"))

	s.Signal(syscall.SIGTERM)
	redistest.Eventually(t, "the sidecar stops", s.Exited)
}
