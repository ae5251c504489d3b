package topology

import (
	"context"
	"flag"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"heatsink/internal/redis/upstream"
	"heatsink/internal/testutil/redistest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	// These tests wait for Redis's timers, not for the processor.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

func always() bool { return true }

func password(p string) func() (string, string) {
	return func() (string, string) { return "", p }
}

// follow runs a Topology until the test ends, and waits for its first Map.
func follow(t *testing.T, config Config) *Topology {
	t.Helper()
	config.Options.ConnectTimeout = 5 * time.Second
	top := New(config)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { top.Run(ctx) })
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	if _, err := top.Await(ctx); err != nil {
		t.Fatal(err)
	}
	return top
}

// byHand returns a Topology that looks only when the function is called.
func byHand(t *testing.T, config Config) (top *Topology, look func()) {
	t.Helper()
	top = New(config)
	t.Cleanup(top.links.CloseIdle)
	t.Cleanup(top.plain.stop)
	look = func() {
		t.Helper()
		if err := top.look(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	look()
	return top, look
}

// connected returns the single server's Node, after a dial as a client would cause.
func connected(t *testing.T, top *Topology) *upstream.Node {
	t.Helper()
	node := top.Map().Shard(0).Primary
	conn, err := node.Dial(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
	return node
}

// awaitPrimary, like awaitReplicas, watches slot 0.
func awaitPrimary(t *testing.T, top *Topology, address string) *upstream.Node {
	t.Helper()
	redistest.Eventually(t, address+" to be the primary", func() bool {
		shard := top.Map().Shard(0)
		return shard != nil && shard.Primary.Address == address
	})
	return top.Map().Shard(0).Primary
}

func awaitReplicas(t *testing.T, top *Topology, addresses ...string) []*upstream.Node {
	t.Helper()
	slices.Sort(addresses)
	var replicas []*upstream.Node
	redistest.Eventually(t, "the right replicas", func() bool {
		replicas = top.Map().Shard(0).Replicas
		return slices.EqualFunc(replicas, addresses, func(n *upstream.Node, a string) bool { return n.Address == a })
	})
	return replicas
}

func expectServing(t *testing.T, nodes ...*upstream.Node) {
	t.Helper()
	for _, n := range nodes {
		if n.Retired() {
			t.Errorf("%s was retired", n.Address)
		}
	}
}
