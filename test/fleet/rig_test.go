// Package fleet tests what operators control, at one sidecar and across many, on
// real servers: mode, pins, overrides, prewarm, warm starts and fleet-wide detection.
package fleet

import (
	"bytes"
	"flag"
	"log"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"heatsink/internal/cli"
	"heatsink/internal/testutil/sidecartest"
)

func TestMain(m *testing.M) {
	sidecartest.ServeIfSpawned()
	// The tests mostly wait for timers, so more can run at once than there are cores.
	if err := flag.Set("test.parallel", "4"); err != nil {
		log.Fatal(err)
	}
	goleak.VerifyTestMain(m)
}

type sidecar = sidecartest.Sidecar

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %#v, want %#v", what, got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// tryCommand runs a command line such as "mode observe" on s, and returns its output.
func tryCommand(t *testing.T, s *sidecar, stdin, line string) (string, error) {
	var out bytes.Buffer
	env := map[string]string{"HEATSINK_ADMIN": s.AdminAddr().String(), "HEATSINK_ADMIN_TOKEN": adminToken}
	process := cli.Process{Stdin: strings.NewReader(stdin), Stdout: &out, Stderr: &out, Getenv: func(name string) string { return env[name] }}
	words := strings.Fields(line)
	err := cli.Run(t.Context(), process, words[0], words[1:])
	return out.String(), err
}

func command(t *testing.T, s *sidecar, line string) string {
	t.Helper()
	out, err := tryCommand(t, s, "", line)
	if err != nil {
		t.Fatalf("heatsink %s: %v", line, err)
	}
	return out
}

// adminToken is sent with every call. A sidecar whose Redis has a password must be given it.
const adminToken = "sesame"
