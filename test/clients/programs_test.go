//go:build clients

package clients

import (
	"context"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// run returns a program's output, and fails the test unless it exits with 0.
func run(t *testing.T, input io.Reader, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin = input
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, args, err, out)
	}
	return string(out)
}

// runScript gives a script the URLs of a new sidecar's two ports. The script
// makes its own assertions, and reads the count of hits from the admin port.
func runScript(t *testing.T, interpreter, script string) {
	t.Helper()
	sidecar, _ := start(t)
	t.Log(run(t, nil, interpreter, script, "redis://"+sidecar.Addr, sidecar.AdminURL))
	if sidecar.Traffic().CommandsCache == 0 {
		t.Error("the sidecar served no hits")
	}
}

// python returns an interpreter that has redis-py.
func python(t *testing.T) string {
	t.Helper()
	// Debian's package is for Debian's Python, which may not be first on the PATH.
	for _, name := range []string{"python3", "/usr/bin/python3"} {
		if exec.Command(name, "-c", "import redis").Run() == nil {
			return name
		}
	}
	t.Fatal("no Python has redis-py; `make test-clients` installs it")
	return ""
}

func TestRedisPy(t *testing.T)   { runScript(t, python(t), "redis_py.py") }
func TestIoredis(t *testing.T)   { runScript(t, "node", "ioredis.mjs") }
func TestBullMQ(t *testing.T)    { runScript(t, "node", "bullmq.mjs") }
func TestNodeRedis(t *testing.T) { runScript(t, "node", "node-redis.mjs") }

func TestRedisCLI(t *testing.T) {
	sidecar, server := start(t)
	host, port, err := net.SplitHostPort(sidecar.Addr)
	rig.Must(t, err)
	cli := func(input string, args ...string) string {
		return run(t, strings.NewReader(input), "redis-cli", append([]string{"-h", host, "-p", port}, args...)...)
	}

	const keys = 20000
	var load strings.Builder
	for i := range keys {
		load.WriteString(redistest.Encode("SET", "key:"+strconv.Itoa(i), "value"))
		load.WriteString("INCR loaded\n") // inline, as from a text file
	}
	if out := cli(load.String(), "--pipe"); !strings.Contains(out, fmt.Sprintf("errors: 0, replies: %d\n", 2*keys)) {
		t.Errorf("--pipe printed:\n%s", out)
	}
	rig.Expect(t, "counter in Redis", redistest.Dial(t, server.Addr).Do("GET", "loaded"), redistest.Bulk(strconv.Itoa(keys)))
	rig.Expect(t, "keys that --scan finds", strings.Count(cli("", "--scan", "--pattern", "key:*"), "\n"), keys)

	for _, value := range []string{"old", "new"} {
		cli("SET hot "+value+"\n", "--pipe")
		hits := sidecar.Traffic().CommandsCache
		redistest.Eventually(t, "the cache to answer", func() bool {
			rig.Expect(t, "reads of the last write", strings.Count(cli("", "-r", "200", "GET", "hot"), value), 200)
			return sidecar.Traffic().CommandsCache > hits
		})
	}
}
