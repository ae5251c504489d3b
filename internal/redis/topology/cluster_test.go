package topology

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"heatsink/internal/redis/upstream"
	"heatsink/internal/testutil/redistest"
)

// redirect asks a node for a key that it does not serve.
func redirect(t *testing.T, top *Topology, from *upstream.Node, key string) Redirect {
	t.Helper()
	_, err := top.askNode(t.Context(), from.Address, []any{"GET", key})
	r, ok := top.Redirect(from, fmt.Appendf(nil, "-%v\r\n", err))
	if !ok {
		t.Fatalf("%q is no redirect", err)
	}
	return r
}

func TestReshardRetiresNobodyUntilANodeLeaves(t *testing.T) {
	t.Parallel()
	certs := redistest.Certificates(t)
	c := redistest.StartCluster(t, 2, 0, certs.Args("--requirepass", "secret", "--cluster-allow-replica-migration", "no")...)
	top, look := byHand(t, Config{Address: c.Addr, Credentials: password("secret"), Options: upstream.Options{TLS: certs.ClientConfig}})
	for _, key := range []string{"a", "{}a", "{a", "a{}{b}", "{{a}}", "\xff\x00"} {
		if Slot([]byte(key)) != c.Slot(key) || top.Map().Shard(c.Slot(key)).Primary.Address != c.Owner(key).Addr {
			t.Errorf("%q is not where Redis has it", key)
		}
	}

	first, added := c.Servers[0], c.AddPrimary()
	key := c.KeyOn(first, "k")
	slot := c.Slot(key)
	from := top.Map().Shard(slot).Primary
	first.Do("SET", key, "v")
	c.BeginMove(slot, added)
	c.MoveKeys(slot)
	asked := redirect(t, top, from, key)
	look()
	if !asked.Ask || asked.Node.Address != added.Addr || top.Map().Shard(slot).Primary != from {
		t.Fatalf("ASK gave %+v, or changed the Map", asked)
	}

	c.FinishMove(slot)
	moved := redirect(t, top, from, key)
	if moved.Ask || moved.Node != asked.Node || top.Map().Shard(slot).Primary != moved.Node || len(top.Map().Shards) != 3 {
		t.Fatalf("MOVED gave %+v, or left the Map as it was", moved)
	}

	c.AwaitHealthy()
	c.MoveSlot(slot, first)
	redistest.Eventually(t, "the slot to be back", func() bool {
		look()
		return len(top.Map().Shards) == 2
	})
	look()
	expectServing(t, from, moved.Node)

	added.Do("CLUSTER", "RESET")
	look()
	if !moved.Node.Retired() || len(top.Nodes()) != 2 {
		t.Errorf("after a reset the members are %v", top.Nodes())
	}
}

func TestManualFailoverRetiresOnlyTheOldPrimary(t *testing.T) {
	t.Parallel()
	c := redistest.StartCluster(t, 3, 1)
	top := follow(t, Config{Address: c.Addr})
	before, replica := top.Map(), c.ReplicaOf(c.Servers[0])
	old, promoted := before.Shard(0).Primary, awaitReplicas(t, top, replica.Addr)[0]
	mapAtRetire := make(chan *Map, 1)
	old.AfterRetire(func() { mapAtRetire <- top.Map() })

	c.Failover(replica)
	redistest.Eventually(t, "the old primary to be retired", old.Retired)
	if (<-mapAtRetire).Shard(0).Primary != promoted {
		t.Error("the old primary was retired before its successor was published")
	}
	demoted := awaitReplicas(t, top, old.Address)[0]
	if demoted == old || demoted.Counts != old.Counts {
		t.Error("the demoted primary needs a new Node with its old Counts")
	}
	expectServing(t, promoted, demoted, before.Shard(Slots-1).Primary, before.Shard(Slots - 1).Replicas[0])

	stale := layout{spans: []span{{0, 0, old.Address, []string{promoted.Address}}}}
	if got := top.wronglyDemoted(t.Context(), stale); got != promoted.Address {
		t.Errorf("a view from before the failover was believed: %q", got)
	}
}

func TestFailoverOfTheSeedIsFollowed(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*redistest.Server){"killed": (*redistest.Server).Stop, "frozen": (*redistest.Server).Freeze} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := redistest.StartCluster(t, 3, 1)
			top := follow(t, Config{Address: c.Addr})
			before, replica := top.Map(), c.ReplicaOf(c.Servers[0])
			top.askFirst(c.Addr)

			fail(c.Servers[0])
			redistest.Eventually(t, "the promotion", replica.IsPrimary)
			promotedAt := time.Now()
			if awaitPrimary(t, top, replica.Addr) != before.Shard(0).Replicas[0] {
				t.Error("the promoted replica has another Node")
			}
			if took := time.Since(promotedAt); took > 3*time.Second {
				t.Errorf("following took %v", took)
			}
			redistest.Eventually(t, "the old primary to be retired", before.Shard(0).Primary.Retired)
			expectServing(t, before.Shard(0).Replicas[0], before.Shard(Slots/2).Primary, before.Shard(Slots-1).Primary)
		})
	}
}

func TestSlotsAndRedirectsNameTheSameNodes(t *testing.T) {
	t.Parallel()
	c := redistest.StartCluster(t, 2, 0)
	hosts := [][2]string{{"ip", "127.0.0.1"}}
	if c.Servers[0].AtLeast(7, 0) {
		hosts = append(hosts, [2]string{"unknown-endpoint", "127.0.0.1"}, [2]string{"hostname", "127.0.0.1"}, [2]string{"hostname", "localhost"})
	}
	key := c.KeyOn(c.Servers[1], "k")
	for _, h := range hosts {
		endpointType, host := h[0], h[1]
		c.Servers[0].Do("CONFIG", "SET", "cluster-preferred-endpoint-type", endpointType)
		if host == "localhost" { // until now it had none, and was called "?"
			c.Servers[1].Do("CONFIG", "SET", "cluster-announce-hostname", host)
		}
		top, look := byHand(t, Config{Address: c.Addr})
		var owner *upstream.Node
		redistest.Eventually(t, "the owner to be at "+host, func() bool {
			top.askFirst(c.Addr)
			look()
			owner = top.Map().Shard(c.Slot(key)).Primary
			return owner.Address == host+":"+strconv.Itoa(c.Servers[1].Port)
		})
		if r := redirect(t, top, top.Map().Shard(0).Primary, key); r.Node != owner {
			t.Errorf("%s: redirected to %s, not %s", endpointType, r.Node.Address, owner.Address)
		}
	}
}
