package topologies_test

import (
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// failover is a load on a cluster, of which one primary is about to lose its role.
type failover struct {
	*load
	cluster       *redistest.Cluster
	primary, heir *redistest.Server
	cached        string // a key that is cached from the primary, and that the load leaves alone
}

func startFailover(t *testing.T, cluster *redistest.Cluster, tolerance tolerance) failover {
	t.Helper()
	primary := cluster.Servers[0] // it is also the address that the sidecar is given
	tag := tagOn(cluster, primary)
	f := failover{cluster: cluster, primary: primary, heir: cluster.ReplicaOf(primary), cached: tag + "cached"}
	r := start(t, cluster.Addr)
	r.expectCached(r.Client("SET "+f.cached+" old"), f.cached, "old")

	// The heir loses the key, which is a change that the primary cannot announce.
	direct := redistest.Dial(t, f.heir.Addr)
	direct.Run("READONLY")
	direct.Await("GET "+f.cached, rig.Bulk("old"))
	direct.Run("CONFIG SET replica-read-only no", "FLUSHALL", "CONFIG SET replica-read-only yes")

	f.load = r.startLoad(tag, tagOn(cluster, cluster.Servers[1]), tolerance)
	f.awaitHitsAndMerges()
	return f
}

// follow waits for the heir to take over, and checks all that must hold afterwards.
func (f failover) follow() {
	f.T.Helper()
	f.Eventually("the election", f.heir.IsPrimary)
	promotedAt := time.Now()
	f.awaitPrimary(f.heir.Addr)
	f.T.Logf("the promotion was followed after %v", time.Since(promotedAt).Round(time.Millisecond))
	f.cluster.AwaitHealthy()
	f.advance()
	f.awaitHitsAndMerges()
	f.finish(f.heir)

	c := f.Client()
	c.Expect("GET "+f.cached, rig.Null)
	f.heir.Must("SET", f.cached, "new")
	c.Await("GET "+f.cached, rig.Bulk("new"))
	f.expectCached(c, f.cached, "new")
}

func TestManualFailoverUnderLoadShowsClientsNothing(t *testing.T) {
	t.Parallel()
	cluster, tolerance := rig.Cluster(t, 2, 1).Cluster, flawless
	if !cluster.Servers[0].AtLeast(7, 0) {
		// Redis 6.2.6 holds the paused writes for ten seconds after it has handed
		// over. The sidecar waits one, and then disconnects their clients.
		tolerance = crash
	}
	f := startFailover(t, cluster, tolerance)
	f.heir.Must("CLUSTER", "FAILOVER")
	f.follow()
}

func TestKilledPrimaryUnderLoadHangsNobodyAndDoublesNothing(t *testing.T) {
	t.Parallel()
	f := startFailover(t, redistest.StartCluster(t, 3, 1), crash)
	f.primary.Stop()
	f.follow()
}

// A frozen primary closes no connection, as when its host or the network is lost.
func TestFrozenPrimaryUnderLoadHangsNobodyAndDoublesNothing(t *testing.T) {
	t.Parallel()
	f := startFailover(t, redistest.StartCluster(t, 3, 1), crash)
	f.primary.Freeze()
	f.follow()
}
