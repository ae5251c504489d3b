package answers

import (
	"regexp"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestRandomPipelinesGetTheAnswersOfAClusterOfOne(t *testing.T) {
	t.Parallel()
	bare, three, another := rig.Cluster(t, 1, 0).Cluster, rig.Cluster(t, 3, 0).Cluster, rig.Cluster(t, 3, 0).Cluster
	sidecar := rig.Start(t, three.Addr, longMaxAge, "--threshold=1")
	pooling := rig.Start(t, another.Addr, longMaxAge, "--threshold=1", rig.Pool)
	tags := map[byte]string{}
	for i, initials := range []string{"tzx", "sp", "hl"} {
		for _, initial := range []byte(initials) {
			tags[initial] = "{" + three.KeyOn(three.Servers[i], "tag") + "}"
		}
	}
	connect := func(name string) twin {
		adapter := &slotAdapter{tags: tags}
		return twin{name: name, direct: redistest.Dial(t, bare.Addr), proxied: sidecar.Dial(), pooled: pooling.Dial(), adapt: adapter.adapt}
	}
	compareRandom(t, rig.Fleet{sidecar, pooling}, connect, func(t *rapid.T, admin twin) {
		admin.compare(t, countHLL)
		want := nodes(bare.Servers).digest()
		if got := nodes(three.Servers).digest(); got != want {
			t.Fatalf("the data that is left %s", difference(want, got))
		}
		if got := nodes(another.Servers).digest(); got != want {
			t.Fatalf("with a pool, the data that is left %s", difference(want, got))
		}
	})
	for _, node := range slices.Concat(three.Servers, another.Servers) {
		if node.Calls("exec") == 0 || node.Calls("eval") == 0 {
			t.Errorf("the run proves too little: %s ran no transaction or no script", node.Addr)
		}
	}
}

var keyName = regexp.MustCompile(`^([shltzx][12]|hll2?|private:.*)$`)

// slotAdapter keeps each of one client's commands and transactions within a slot,
// by giving all its keys the hash tag of the first.
type slotAdapter struct {
	tags map[byte]string // by the first letter of a key

	watching, multi bool
	tag             string // of the command or transaction so far
}

func (a *slotAdapter) adapt(args []string) []string {
	args = slices.Clone(args)
	if !a.watching && !a.multi {
		a.tag = ""
	}
	switch args[0] {
	case "WATCH":
		if a.multi && a.tag == "" {
			return args // it is refused, and chooses no slot
		}
		a.watching = a.watching || !a.multi
	case "UNWATCH":
		a.watching = a.watching && a.multi
	case "MULTI":
		a.multi = true
	case "EXEC", "DISCARD":
		a.watching, a.multi = a.watching && !a.multi, false
	case "RESET":
		a.watching, a.multi = false, false
	case "DBSIZE", "FLUSHDB", "SELECT", "AUTH", "HELLO":
		if a.multi { // a documented difference
			return []string{"PING"}
		}
	case "EVAL":
		if args[2] == "0" { // a key that it does not declare must be in the slot of one that it does
			args = slices.Concat(args[:2], []string{"1", "private:anchor"}, args[3:])
		}
	}
	for i, arg := range args {
		if keyName.MatchString(arg) {
			if a.tag == "" {
				a.tag = a.tags[arg[0]]
			}
			args[i] = a.tag + arg
		}
	}
	return args
}
