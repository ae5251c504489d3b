package cluster

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

const (
	ok        = "+OK\r\n"
	queued    = "+QUEUED\r\n"
	pong      = "+PONG\r\n"
	null      = "$-1\r\n"
	aborted   = "*-1\r\n"
	crossSlot = "-CROSSSLOT Keys in request don't hash to the same slot\r\n"
)

var (
	bulk  = redistest.Bulk
	array = redistest.Encode
)

func integer(n int) string { return ":" + strconv.Itoa(n) + "\r\n" }

func arrayOf(replies ...string) string {
	return "*" + strconv.Itoa(len(replies)) + "\r\n" + strings.Join(replies, "")
}

// rig is a sidecar on a cluster of three primaries.
//
// In the commands and replies that its methods take, @a, @b and @c stand for hash
// tags on the first, second and third primary, and @d for another slot of the third.
// They are in the sidecar's order, so commands without keys go to the first.
type rig struct {
	*sidecartest.Sidecar
	t         *testing.T
	cluster   *redistest.Cluster
	primaries []*redistest.Server
	tags      *strings.Replacer
}

// behaviour is one test on a shared cluster.
type behaviour struct {
	name string
	test func(*rig)
}

// runAll starts a cluster, and runs the tests on it in turn.
func runAll(t *testing.T, replicasEach int, behaviours []behaviour, serverArgs ...string) {
	t.Parallel()
	c := redistest.StartCluster(t, 3, replicasEach, serverArgs...)
	primaries := slices.Clone(c.Servers[:3])
	slices.SortFunc(primaries, func(a, b *redistest.Server) int { return strings.Compare(a.Addr, b.Addr) })
	var tags []string
	for i, name := range []string{"a", "b", "c", "d"} {
		tags = append(tags, "@"+name, "{"+c.KeyOn(primaries[min(i, 2)], name)+"}")
	}
	for _, b := range behaviours {
		t.Run(b.name, func(t *testing.T) {
			r := &rig{t: t, cluster: c, primaries: primaries, tags: strings.NewReplacer(tags...)}
			for _, node := range r.primaries {
				for _, undo := range []string{"FLUSHALL", "SCRIPT FLUSH", "FUNCTION FLUSH", "ACL DELUSER u", "CONFIG RESETSTAT"} {
					node.Do(strings.Fields(undo)...)
				}
			}
			r.start()
			b.test(r)
		})
	}
}

// start gives the rig a new sidecar, to which every key is hot and stays cached.
func (r *rig) start(flags ...string) {
	r.Sidecar = sidecartest.Start(r.t, r.cluster.Addr, append([]string{"--max-age=5m", "--cache-size=8MiB", "--threshold=1"}, flags...)...)
}

// atLeast7 is false on a server without functions and shard channels.
func (r *rig) atLeast7() bool { return r.primaries[0].AtLeast(7, 0) }

var word = regexp.MustCompile("`[^`]*`|\\S+")

// args splits a command at spaces, except within backquotes.
func (r *rig) args(command string) []string {
	args := word.FindAllString(command, -1)
	for i, arg := range args {
		if !strings.HasPrefix(arg, "+@") && !strings.HasPrefix(arg, "-@") {
			args[i] = r.name(strings.Trim(arg, "`"))
		}
	}
	return args
}

// name expands the hash tag in a key or channel.
func (r *rig) name(text string) string { return r.tags.Replace(text) }

// client connects and runs commands that must succeed.
func (r *rig) client(setup ...string) *redistest.Conn {
	r.t.Helper()
	c := r.Dial()
	r.run(c, setup...)
	return c
}

// joinLanes returns when c's plain commands take a lane on every node.
func (r *rig) joinLanes(c *redistest.Conn) {
	r.t.Helper()
	r.eventually("lanes on all nodes", func() bool {
		before := r.Traffic().Lane
		r.do(c, "TOUCH @a @b @c")
		return r.Traffic().Lane > before
	})
}

// onBothPaths runs a test with a client on lanes, and one on its own connections.
func (r *rig) onBothPaths(test func(c *redistest.Conn)) {
	r.t.Helper()
	shared := r.client()
	r.joinLanes(shared)
	test(shared)
	r.run(shared, "FLUSHALL")
	test(r.client("WATCH @a:unused"))
}

type doer interface{ Do(args ...string) string }

func (r *rig) do(on doer, command string) string {
	r.t.Helper()
	return on.Do(r.args(command)...)
}

func (r *rig) run(on doer, commands ...string) {
	r.t.Helper()
	for _, command := range commands {
		if reply := r.do(on, command); reply[0] == '-' {
			r.t.Fatalf("%s: %q", command, reply)
		}
	}
}

func (r *rig) runEverywhere(command string) {
	r.t.Helper()
	for _, node := range r.primaries {
		r.run(node, command)
	}
}

// configure changes a setting on the primaries until the test ends.
func (r *rig) configure(name, value, after string) {
	r.t.Helper()
	r.runEverywhere("CONFIG SET " + name + " `" + value + "`")
	r.t.Cleanup(func() { r.runEverywhere("CONFIG SET " + name + " `" + after + "`") })
}

// send writes the commands at once.
func (r *rig) send(c *redistest.Conn, commands ...string) {
	r.t.Helper()
	var data string
	for _, command := range commands {
		data += redistest.Encode(r.args(command)...)
	}
	c.SendRaw(data)
}

// expect takes the start of the reply, which for a whole reply is all of it.
func (r *rig) expect(on doer, command, want string) {
	r.t.Helper()
	if got := r.do(on, command); !strings.HasPrefix(got, want) {
		r.t.Fatalf("%s: got %.300q, want %q", command, got, want)
	}
}

func (r *rig) expectEverywhere(command, want string) {
	r.t.Helper()
	for _, node := range r.primaries {
		r.expect(node, command, want)
	}
}

// expectNext is expect for the next replies or pushes.
func (r *rig) expectNext(c *redistest.Conn, wants ...string) {
	r.t.Helper()
	for i, want := range wants {
		if got := c.Read(); !strings.HasPrefix(got, want) {
			r.t.Fatalf("reply %d: got %.300q, want %q", i, got, want)
		}
	}
}

func (r *rig) expectSet(what string, got, want []string) {
	r.t.Helper()
	if got, want = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)); !slices.Equal(got, want) {
		r.t.Fatalf("%s: got %q, want %q", what, got, want)
	}
}

func (r *rig) eventually(what string, done func() bool) {
	r.t.Helper()
	redistest.Eventually(r.t, what, done)
}

func (r *rig) awaitBlocked(node *redistest.Server, clients int) {
	r.t.Helper()
	r.eventually(strconv.Itoa(clients)+" blocked clients", func() bool {
		return strings.Contains(node.Do("INFO", "clients"), "\nblocked_clients:"+strconv.Itoa(clients)+"\r")
	})
}

// freeze lasts until Thaw or the end of the test.
func (r *rig) freeze(node *redistest.Server) {
	node.Freeze()
	r.t.Cleanup(node.Thaw)
}

// moveSlot gives the slot of a tag to another primary until the test ends.
func (r *rig) moveSlot(tag string, to *redistest.Server) {
	slot := r.cluster.Slot(r.name(tag))
	from := r.cluster.SlotOwner(slot)
	r.cluster.MoveSlot(slot, to)
	r.t.Cleanup(func() {
		r.cluster.AwaitHealthy()
		r.cluster.MoveSlot(slot, from)
		r.cluster.AwaitHealthy()
	})
}

var bulkString = regexp.MustCompile(`\$\d+\r\n(.*)\r\n`)

// bulks returns the strings of one line each in a reply, however they are nested.
func bulks(reply string) (values []string) {
	for _, match := range bulkString.FindAllStringSubmatch(reply, -1) {
		values = append(values, match[1])
	}
	return values
}
