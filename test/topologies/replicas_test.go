package topologies_test

import (
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

// startReadingReplicas runs a sidecar that reads feed:* from replicas, uncached.
func startReadingReplicas(t *testing.T, upstream string) *rig {
	t.Helper()
	config := sidecartest.ConfigFile(t, `rules: [{match: "feed:*", read_from: replica, cache: false}]`)
	return start(t, upstream, "--config", config)
}

// awaitReadsOn reads feed:1 until each of the servers has been asked for it.
func (r *rig) awaitReadsOn(c *redistest.Conn, servers ...*redistest.Server) {
	r.t.Helper()
	for _, s := range servers {
		before := s.Calls("get")
		r.eventually("a read to reach "+s.Addr, func() bool {
			r.run(c, "GET feed:1")
			return s.Calls("get") > before
		})
	}
}

// expectReads reads "v" from a key n times, and returns how many reached each server.
func (r *rig) expectReads(c *redistest.Conn, n int, key string, servers ...*redistest.Server) []int {
	r.t.Helper()
	calls := make([]int, len(servers))
	for i, s := range servers {
		calls[i] = -s.Calls("get")
	}
	for range n {
		r.expect(c, "GET "+key, bulk("v"))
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
			return sentinelURL("redis", "", redistest.StartSentinels(t, servers[0], "main", 1, "")), servers
		},
		"cluster": func(t *testing.T) (string, []*redistest.Server) {
			cluster := steadyCluster(t, 1, 2)
			return cluster.Addr, cluster.Servers
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			upstream, servers := deploy(t)
			r := startReadingReplicas(t, upstream)
			c := r.client()
			direct := redistest.Dial(t, servers[0].Addr)
			r.run(direct, "SET feed:1 v", "SET plain v")
			r.await(direct, "WAIT 2 100", integer(2))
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
	c := r.client("SET feed:1 0")
	r.awaitReadsOn(c, replica)

	must(t, replica, "ACL", "SETUSER", "default", "-get")
	for i := range 10 {
		send(c, "GET feed:1", "INCR feed:1", "GET feed:1")
		r.expectNext(c, bulk(strconv.Itoa(i)), integer(i+1), bulk(strconv.Itoa(i+1)))
	}
}

// In READONLY mode the node would answer reads of every key, whatever its rule,
// if it became a replica again.
func TestAPromotedReplicasLaneLeavesReadOnlyMode(t *testing.T) {
	t.Parallel()
	cluster := steadyCluster(t, 1, 1)
	heir := cluster.Servers[1]
	r := startReadingReplicas(t, cluster.Addr)
	c := r.client("SET feed:1 v")
	r.awaitReadsOn(c, heir)
	readOnly := func() bool { return strings.Contains(heir.Do("CLIENT", "LIST"), " flags=r ") }
	if !readOnly() {
		t.Fatal("the replica has no connection in READONLY mode")
	}

	cluster.Failover(heir)
	r.eventually("the lane to leave READONLY mode", func() bool { return !readOnly() })
	r.expect(c, "GET feed:1", bulk("v"))
	r.awaitReadsOn(c, cluster.Servers[0])
}

func TestARuleForReplicasReordersNothingAcrossSlots(t *testing.T) {
	t.Parallel()
	r := startReadingReplicas(t, redistest.Start(t).Addr)
	c := r.client()
	send(c, "MSET a 1 b 1", "SET a 2", "MSET c 3 a 3", "GET a", "MSET a 1 b 1", "SET a 2", "MGET c a",
		"DEL q z", "DEL tmp live", "RPUSH tmp x", "RENAME tmp live", "LLEN live")
	r.expectNext(c, ok, ok, ok, bulk("3"), ok, ok, redistest.Encode("3", "2"), ":", ":", ":", ok, integer(1))
}
