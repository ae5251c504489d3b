package cluster

import (
	"slices"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const (
	aborted   = "*-1\r\n"
	crossSlot = "-CROSSSLOT Keys in request don't hash to the same slot\r\n"
)

// routed is a sidecar on a cluster of three primaries.
//
// In the commands and replies that its methods take, @a, @b and @c stand for hash
// tags on the first, second and third primary, and @d for another slot of the third.
// They are in the sidecar's order, so commands without keys go to the first.
type routed struct {
	*rig.Sidecar
	cluster   *redistest.Cluster
	primaries []*redistest.Server
	tags      *strings.Replacer
}

// behaviour is one test on a shared cluster.
type behaviour struct {
	name string
	test func(*routed)
}

// runAll starts a cluster, and runs the tests on it in turn.
func runAll(t *testing.T, replicasEach int, behaviours []behaviour, serverArgs ...string) {
	t.Parallel()
	c := rig.Cluster(t, 3, replicasEach, serverArgs...).Cluster
	primaries := slices.Clone(c.Servers[:3])
	slices.SortFunc(primaries, func(a, b *redistest.Server) int { return strings.Compare(a.Addr, b.Addr) })
	var tags []string
	for i, name := range []string{"a", "b", "c", "d"} {
		tags = append(tags, "@"+name, "{"+c.KeyOn(primaries[min(i, 2)], name)+"}")
	}
	for _, b := range behaviours {
		t.Run(b.name, func(t *testing.T) {
			r := &routed{cluster: c, primaries: primaries, tags: strings.NewReplacer(tags...)}
			for _, node := range r.primaries {
				for _, undo := range []string{"FLUSHALL", "SCRIPT FLUSH", "FUNCTION FLUSH", "ACL DELUSER u", "CONFIG RESETSTAT"} {
					node.Do(strings.Fields(undo)...)
				}
			}
			r.start(t)
			b.test(r)
		})
	}
}

// start gives r a new sidecar, to which every key is hot and stays cached.
func (r *routed) start(t testing.TB, flags ...string) {
	r.Sidecar = rig.Start(t, r.cluster.Addr, append([]string{"--max-age=5m", "--cache-size=8MiB", "--threshold=1"}, flags...)...)
}

// atLeast7 is false on a server without functions and shard channels.
func (r *routed) atLeast7() bool { return r.primaries[0].AtLeast(7, 0) }

// args splits a command, and expands its hash tags.
func (r *routed) args(command string) []string {
	args := redistest.Words(command)
	for i, arg := range args {
		if !strings.HasPrefix(arg, "+@") && !strings.HasPrefix(arg, "-@") {
			args[i] = r.name(arg)
		}
	}
	return args
}

// name expands the hash tag in a key or channel.
func (r *routed) name(text string) string { return r.tags.Replace(text) }

// client connects and runs commands that must succeed.
func (r *routed) client(setup ...string) *redistest.Conn {
	r.T.Helper()
	c := r.Dial()
	r.run(c, setup...)
	return c
}

// joinLanes returns when c's plain commands take a lane on every node.
func (r *routed) joinLanes(c *redistest.Conn) {
	r.T.Helper()
	r.Eventually("lanes on all nodes", func() bool {
		before := r.Traffic().CommandsLane
		r.do(c, "TOUCH @a @b @c")
		return r.Traffic().CommandsLane > before
	})
}

// onBothPaths runs a test with a client on lanes, and one on its own connections.
func (r *routed) onBothPaths(test func(c *redistest.Conn)) {
	r.T.Helper()
	shared := r.client()
	r.joinLanes(shared)
	test(shared)
	r.run(shared, "FLUSHALL")
	test(r.client("WATCH @a:unused"))
}

type doer interface{ Do(args ...string) string }

func (r *routed) do(on doer, command string) string {
	r.T.Helper()
	return on.Do(r.args(command)...)
}

func (r *routed) run(on doer, commands ...string) {
	r.T.Helper()
	for _, command := range commands {
		if reply := r.do(on, command); reply[0] == '-' {
			r.T.Fatalf("%s: %q", command, reply)
		}
	}
}

func (r *routed) runEverywhere(command string) {
	r.T.Helper()
	for _, node := range r.primaries {
		r.run(node, command)
	}
}

// configure changes a setting on the primaries until the test ends.
func (r *routed) configure(name, value, after string) {
	r.T.Helper()
	r.runEverywhere("CONFIG SET " + name + " `" + value + "`")
	r.T.Cleanup(func() { r.runEverywhere("CONFIG SET " + name + " `" + after + "`") })
}

// send writes the commands at once.
func (r *routed) send(c *redistest.Conn, commands ...string) {
	r.T.Helper()
	var data string
	for _, command := range commands {
		data += redistest.Encode(r.args(command)...)
	}
	c.SendRaw(data)
}

// expect takes the start of the reply, which for a whole reply is all of it.
func (r *routed) expect(on doer, command, want string) {
	r.T.Helper()
	if got := r.do(on, command); !strings.HasPrefix(got, want) {
		r.T.Fatalf("%s: got %.300q, want %q", command, got, want)
	}
}

func (r *routed) expectEverywhere(command, want string) {
	r.T.Helper()
	for _, node := range r.primaries {
		r.expect(node, command, want)
	}
}

func (r *routed) expectSet(what string, got, want []string) {
	r.T.Helper()
	if got, want = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)); !slices.Equal(got, want) {
		r.T.Fatalf("%s: got %q, want %q", what, got, want)
	}
}

// freeze lasts until Thaw or the end of the test.
func (r *routed) freeze(node *redistest.Server) {
	node.Freeze()
	r.T.Cleanup(node.Thaw)
}

// moveSlot gives the slot of a tag to another primary until the test ends.
func (r *routed) moveSlot(tag string, to *redistest.Server) {
	slot := r.cluster.Slot(r.name(tag))
	from := r.cluster.SlotOwner(slot)
	r.cluster.MoveSlot(slot, to)
	r.T.Cleanup(func() {
		r.cluster.AwaitHealthy()
		r.cluster.MoveSlot(slot, from)
		r.cluster.AwaitHealthy()
	})
}
