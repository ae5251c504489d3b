package topology

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"heatsink/internal/redis/upstream"
	"heatsink/internal/testutil/redistest"
)

func TestASingleServerIsAskedOnce(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	relay := redistest.StartRelay(t, server.Addr)
	top, look := byHand(t, Config{Address: relay.Addr})
	calls := server.Calls("hello")
	look()
	redistest.Eventually(t, "the connection to close", func() bool { return relay.Open(redistest.All) == 0 })
	if m := top.Map(); m.Cluster || m.Shard(77).Primary.Address != relay.Addr || server.Calls("hello") != calls {
		t.Errorf("got %+v, or a second question", m)
	}
}

func TestWhatWillNotSayIsASingleServer(t *testing.T) {
	t.Parallel()
	locked := redistest.Start(t, "--requirepass", "secret")
	for name, config := range map[string]Config{
		"no password":    {Address: locked.Addr},
		"wrong password": {Address: locked.Addr, Credentials: password("wrong")},
		"unix socket":    {Network: "unix", Address: locked.Socket, Credentials: password("secret")},
		"no HELLO":       {Address: redistest.Start(t, "--rename-command", "HELLO", "").Addr},
		"miniredis":      {Address: miniredis.RunT(t).Addr()},
	} {
		if m, err := New(config).Await(t.Context()); err != nil || m.Cluster || len(m.Shards) != 1 {
			t.Errorf("%s: got %+v, %v", name, m, err)
		}
	}
}

func TestAwaitFailsUntilRedisAnswers(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	top := New(Config{Address: server.Addr, Options: upstream.Options{ConnectTimeout: time.Second}})
	server.Freeze()
	started := time.Now()
	var callers sync.WaitGroup
	for range 10 {
		callers.Go(func() {
			if _, err := top.Await(t.Context()); err == nil || !strings.Contains(err.Error(), server.Addr) {
				t.Errorf("got %v", err)
			}
		})
	}
	callers.Wait()
	if took := time.Since(started); took > 4*time.Second || top.Map() != nil {
		t.Errorf("the callers took %v, and the Map is %v", took, top.Map())
	}

	impatient, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := top.Await(impatient); err == nil {
		t.Error("a frozen server was recognised")
	}
	server.Thaw()
	if _, err := top.Await(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestReplicasComeAndGo(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t, "--requirepass", "secret")
	top := follow(t, Config{Address: primary.Addr, Credentials: password("secret"), WantReplicas: always})
	node := top.Map().Shard(0).Primary
	replica := redistest.StartReplica(t, primary)
	nodes := awaitReplicas(t, top, replica.Addr)
	replica.Stop()
	redistest.Eventually(t, "the replica to be retired", nodes[0].Retired)
	awaitReplicas(t, top)
	expectServing(t, node)
}

func TestReadOnlyReplacesThePrimaryOnceItsNameLeadsToOne(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	top, _ := byHand(t, Config{Address: primary.Addr})
	report := func() {
		top.ReadOnly()
		if err := top.look(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	old := connected(t, top)
	report()
	expectServing(t, old)

	primary.Do("REPLICAOF", "127.0.0.1", strconv.Itoa(redistest.Start(t).Port))
	report()
	expectServing(t, old)

	primary.Do("REPLICAOF", "NO", "ONE")
	report()
	next := top.Map().Shard(0).Primary
	if !old.Retired() || next == old || next.Address != old.Address || next.Counts != old.Counts {
		t.Fatal("the Node was not replaced by its like")
	}
	report()
	expectServing(t, next)

	top, _ = byHand(t, Config{Address: redistest.StartReplica(t, primary).Addr})
	chosen := connected(t, top)
	report()
	expectServing(t, chosen)
}
