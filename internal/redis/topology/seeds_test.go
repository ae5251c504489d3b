package topology

import (
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"heatsink/internal/redis/upstream"
	"heatsink/internal/testutil/redistest"
)

func TestRememberedNodesStandInForASeedThatIsGone(t *testing.T) {
	t.Parallel()
	c := redistest.StartCluster(t, 3, 1)
	seed, replica := c.Servers[0], c.ReplicaOf(c.Servers[0])
	first, _ := byHand(t, Config{Address: seed.Addr})
	config := Config{Address: seed.Addr, Remembered: first.Remember(), Options: upstream.Options{ConnectTimeout: time.Hour}}
	if len(config.Remembered) != 6 || !slices.IsSorted(config.Remembered) {
		t.Fatalf("remembered %q", config.Remembered)
	}
	if got := New(config).Remember(); !slices.Equal(got, config.Remembered) {
		t.Errorf("before Redis has answered, only %q are remembered", got)
	}
	for _, fail := range []func(){seed.Freeze, seed.Stop} {
		fail()
		c.AwaitHealthy()
		if m, err := New(config).Await(t.Context()); err != nil || m.Shard(0).Primary.Address != replica.Addr {
			t.Fatalf("got %+v, %v", m, err)
		}
	}
}

func TestRememberedNodesCountOnlyAsClusterNodesAndAfterTheSeed(t *testing.T) {
	t.Parallel()
	c, single, dead := redistest.StartCluster(t, 1, 0), redistest.Start(t), redistest.Start(t)
	dead.Stop()
	top := New(Config{Address: dead.Addr, Remembered: []string{single.Addr}})
	if m, err := top.Await(t.Context()); err == nil || top.Problem() != nil {
		t.Errorf("a remembered single server gave %+v, %v", m, top.Problem())
	}
	top = New(Config{Address: single.Addr, Remembered: []string{c.Addr}})
	if m, err := top.Await(t.Context()); err != nil || m.Cluster || top.Remember() != nil {
		t.Errorf("a seed that is a single server now gave %+v, %v", m, err)
	}
	reset := redistest.Start(t, "--cluster-enabled", "yes")
	if m, err := New(Config{Address: reset.Addr, Remembered: []string{c.Addr}}).Await(t.Context()); err != nil || len(m.Shards) != 1 {
		t.Errorf("a seed that has lost its cluster gave %+v, %v", m, err)
	}
	if m, err := New(Config{Address: reset.Addr}).Await(t.Context()); err != nil || !m.Cluster || len(m.Shards) != 0 {
		t.Errorf("a cluster that is not set up gave %+v, %v", m, err)
	}
}

func TestWhatIsKnownToBeAClusterMustBeReadable(t *testing.T) {
	t.Parallel()
	locked, noSlots := redistest.Start(t, "--cluster-enabled", "yes", "--requirepass", "secret"), redistest.Start(t, "--cluster-enabled", "yes")
	noSlots.Do("ACL", "SETUSER", "default", "-cluster")
	for name, config := range map[string]Config{
		"remembered":    {Address: locked.Addr, Remembered: []string{locked.Addr}},
		"no permission": {Address: noSlots.Addr},
	} {
		top := New(config)
		if _, err := top.Await(t.Context()); !errors.Is(err, ErrUnreadable) || !errors.Is(top.Problem(), ErrUnreadable) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestFewNodesAreRememberedAndPrimariesFirst(t *testing.T) {
	l := layout{cluster: true}
	for i := range MaxRemembered + 1 {
		l.spans = append(l.spans, span{i, i, "primary:" + strconv.Itoa(10+i), []string{"backup:" + strconv.Itoa(10+i)}})
	}
	top := New(Config{})
	top.apply(l)
	if got := top.Remember(); len(got) != MaxRemembered || got[0] != "primary:10" {
		t.Errorf("got %q", got)
	}
}
