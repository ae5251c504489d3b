package answers

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// nodes is the primaries of a cluster, reached without a sidecar.
type nodes []*redistest.Server

// do sends a command to every node, and returns the first reply that is no redirect.
// So a command with keys runs once, and one without runs everywhere.
func (n nodes) do(args ...string) (reply string) {
	for _, node := range slices.Backward(n) {
		if got := node.Do(args...); !strings.HasPrefix(got, "-MOVED ") {
			reply = got
		}
	}
	return reply
}

// take does a step of the client that never goes through the sidecar.
func (n nodes) take(t *testing.T, st step, commands [][]string) (heard string) {
	if st.verb == "await" {
		redistest.Eventually(t, st.line, func() bool {
			if commands[0][0] == "INFO" {
				return "blocked_clients:"+strconv.Itoa(rig.Blocked(n...)) == commands[1][0]
			}
			return strings.Contains(n.do(commands[0]...), commands[1][0])
		})
		return ""
	}
	for _, args := range commands {
		heard += n.do(args...)
	}
	return heard
}

// digest lists each key with a digest of its value, wherever it is.
func (n nodes) digest() string {
	var lines []string
	for _, node := range n {
		keys := node.Keys("*")
		digests := strings.Fields(node.Do(append([]string{"DEBUG", "DIGEST-VALUE"}, keys...)...))[1:]
		for i, key := range keys {
			lines = append(lines, strconv.Quote(key)+digests[i])
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// lend gives the nodes a scenario's settings, and empties them when the test ends.
// A cluster takes too long to start for each scenario to have its own.
func (n nodes) lend(t *testing.T, serverArgs []string) {
	for option := range slices.Chunk(serverArgs, 2) {
		name := strings.TrimPrefix(option[0], "--")
		was := redistest.Bulks(n.do("CONFIG", "GET", name))[1]
		n.configure(t, name, option[1])
		t.Cleanup(func() { n.configure(t, name, was) })
	}
	t.Cleanup(func() {
		for _, undo := range []string{"CONFIG SET maxmemory 0", "FLUSHALL", "SCRIPT FLUSH", "FUNCTION FLUSH", "ACL DELUSER u"} {
			n.do(strings.Fields(undo)...)
		}
	})
}

func (n nodes) configure(t *testing.T, name, value string) {
	for _, node := range n {
		if reply := node.Do("CONFIG", "SET", name, value); reply != "+OK\r\n" {
			t.Fatalf("CONFIG SET %s: %s", name, reply)
		}
		if name == "requirepass" {
			node.Password = value
		}
	}
}

// url is the --upstream for these nodes.
func (n nodes) url() string {
	if n[0].Password == "" {
		return n[0].Addr
	}
	return "redis://:" + n[0].Password + "@" + n[0].Addr
}
