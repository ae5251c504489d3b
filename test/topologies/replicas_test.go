package topologies_test

import (
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// startReadingReplicas runs a sidecar that reads feed:* from replicas, uncached.
func startReadingReplicas(t *testing.T, upstream string) *router {
	t.Helper()
	config := rig.ConfigFile(t, `rules: [{match: "feed:*", read_from: replica, cache: false}]`)
	return start(t, upstream, "--config", config)
}

// awaitReadsOn reads feed:1 until each of the servers has been asked for it.
func (r *router) awaitReadsOn(c *redistest.Conn, servers ...*redistest.Server) {
	r.T.Helper()
	for _, s := range servers {
		before := s.Calls("get")
		r.Eventually("a read to reach "+s.Addr, func() bool {
			c.Run("GET feed:1")
			return s.Calls("get") > before
		})
	}
}

// expectReads reads "v" from a key n times, and returns how many reached each server.
func (r *router) expectReads(c *redistest.Conn, n int, key string, servers ...*redistest.Server) []int {
	r.T.Helper()
	calls := make([]int, len(servers))
	for i, s := range servers {
		calls[i] = -s.Calls("get")
	}
	for range n {
		c.Expect("GET "+key, rig.Bulk("v"))
	}
	for i, s := range servers {
		calls[i] += s.Calls("get")
	}
	return calls
}

func TestReplicaReadsAreSpreadAndFallBackToThePrimary(t *testing.T) {
	t.Parallel()
	type deployment func(*testing.T) (upstream string, primaryAndReplicas []*redistest.Server)
	withReplicas := func(t *testing.T) []*redistest.Server {
		primary := redistest.Start(t)
		return []*redistest.Server{primary, redistest.StartReplica(t, primary), redistest.StartReplica(t, primary)}
	}
	for name, deploy := range map[string]deployment{
		"single": func(t *testing.T) (string, []*redistest.Server) {
			servers := withReplicas(t)
			return servers[0].Addr, servers
		},
		"sentinel": func(t *testing.T) (string, []*redistest.Server) {
			servers := withReplicas(t)
			return rig.SentinelURL("redis", "", redistest.StartSentinels(t, servers[0], "main", 1, "")), servers
		},
		"cluster": func(t *testing.T) (string, []*redistest.Server) {
			cluster := rig.Cluster(t, 1, 2).Cluster
			return cluster.Addr, cluster.Servers
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			upstream, servers := deploy(t)
			r := startReadingReplicas(t, upstream)
			c := r.Client()
			direct := redistest.Dial(t, servers[0].Addr)
			direct.Run("SET feed:1 v", "SET plain v")
			direct.Await("WAIT 2 100", rig.Integer(2))
			r.awaitReadsOn(c, servers[1:]...)

			if calls := r.expectReads(c, 100, "feed:1", servers...); calls[0] > 0 || min(calls[1], calls[2]) < 40 {
				t.Errorf("the primary and its replicas had %v reads, want them spread over the replicas", calls)
			}
			if calls := r.expectReads(c, 20, "plain", servers...); calls[1]+calls[2] > 0 {
				t.Errorf("the primary and its replicas had %v reads of a key without the rule", calls)
			}

			servers[1].Stop()
			r.expectReads(c, 20, "feed:1")
			r.awaitReadsOn(c, servers[2])
			servers[2].Stop()
			if calls := r.expectReads(c, 20, "feed:1", servers[0]); calls[0] != 20 {
				t.Errorf("the primary had %d of 20 reads with its replicas down", calls[0])
			}
		})
	}
}

func TestAReplicaThatRefusesAReadLeavesItToThePrimaryInOrder(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica := redistest.StartReplica(t, primary)
	r := startReadingReplicas(t, primary.Addr)
	c := r.Client("SET feed:1 0")
	r.awaitReadsOn(c, replica)

	replica.Must("ACL", "SETUSER", "default", "-get")
	for i := range 10 {
		c.SendPipeline("GET feed:1", "INCR feed:1", "GET feed:1")
		c.ExpectNext(rig.Bulk(strconv.Itoa(i)), rig.Integer(i+1), rig.Bulk(strconv.Itoa(i+1)))
	}
}

// In READONLY mode the node would answer reads of every key, whatever its rule,
// if it became a replica again.
func TestAPromotedReplicasLaneLeavesReadOnlyMode(t *testing.T) {
	t.Parallel()
	cluster := rig.Cluster(t, 1, 1).Cluster
	heir := cluster.Servers[1]
	r := startReadingReplicas(t, cluster.Addr)
	c := r.Client("SET feed:1 v")
	r.awaitReadsOn(c, heir)
	readOnly := func() bool { return strings.Contains(heir.Do("CLIENT", "LIST"), " flags=r ") }
	if !readOnly() {
		t.Fatal("the replica has no connection in READONLY mode")
	}

	cluster.Failover(heir)
	r.Eventually("the lane to leave READONLY mode", func() bool { return !readOnly() })
	c.Expect("GET feed:1", rig.Bulk("v"))
	r.awaitReadsOn(c, cluster.Servers[0])
}

func TestARuleForReplicasReordersNothingAcrossSlots(t *testing.T) {
	t.Parallel()
	r := startReadingReplicas(t, redistest.Start(t).Addr)
	c := r.Client()
	c.SendPipeline("MSET a 1 b 1", "SET a 2", "MSET c 3 a 3", "GET a", "MSET a 1 b 1", "SET a 2", "MGET c a",
		"DEL q z", "DEL tmp live", "RPUSH tmp x", "RENAME tmp live", "LLEN live")
	c.ExpectNext(rig.OK, rig.OK, rig.OK, rig.Bulk("3"), rig.OK, rig.OK, redistest.Encode("3", "2"), ":", ":", ":", rig.OK, rig.Integer(1))
}
