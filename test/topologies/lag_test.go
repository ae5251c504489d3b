package topologies_test

import (
	"strconv"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const lagLimit = 400 * time.Millisecond

// startMindingLag runs a sidecar that reads feed:* from replicas within lagLimit, and
// old:* from those within an hour.
func startMindingLag(t *testing.T, upstream string) *router {
	t.Helper()
	config := rig.ConfigFile(t, `rules:
  - {match: "feed:*", read_from: replica, cache: false, max_age: `+lagLimit.String()+`}
  - {match: "old:*", read_from: replica, cache: false}`)
	return start(t, upstream, "--config", config, "--connect-timeout", "4s")
}

func TestAReplicaThatIsBehindIsPassedOverUntilItCatchesUp(t *testing.T) {
	t.Parallel()
	for name, deploy := range map[string]func(*testing.T) (upstream string, primary, replica *redistest.Server){
		"single": func(t *testing.T) (string, *redistest.Server, *redistest.Server) {
			primary := redistest.Start(t)
			return primary.Addr, primary, redistest.StartReplica(t, primary)
		},
		"sentinel": func(t *testing.T) (string, *redistest.Server, *redistest.Server) {
			primary := redistest.Start(t)
			replica, sentinels := redistest.StartReplica(t, primary), redistest.StartSentinels(t, primary, "main", 1, "")
			sentinels.Servers[0].Must("SENTINEL", "SET", "main", "down-after-milliseconds", "60000")
			return rig.SentinelURL("redis", "", sentinels), primary, replica
		},
		"cluster": func(t *testing.T) (string, *redistest.Server, *redistest.Server) {
			cluster := rig.Cluster(t, 1, 1).Cluster
			return cluster.Addr, cluster.Servers[0], cluster.Servers[1]
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			upstream, primary, replica := deploy(t)
			primary.Must("CONFIG", "SET", "repl-ping-replica-period", "3600")
			r := startMindingLag(t, upstream)
			c := r.Client("SET feed:1 old", "SET old:{feed:1} old")
			c.Await("WAIT 1 100", rig.Integer(1))
			time.Sleep(2 * lagLimit) // a primary that is idle leaves nobody behind
			r.awaitReadsOn(c, replica)

			replica.Must("CLIENT", "PAUSE", "60000", "WRITE") // it serves reads, and applies nothing
			c.Run("SET feed:1 v", "SET old:{feed:1} v")
			time.Sleep(lagLimit)
			if calls := r.expectReads(c, 20, "feed:1", replica); calls[0] > 0 {
				t.Errorf("the replica had %d reads", calls[0])
			}
			c.Expect("MGET old:{feed:1} feed:1", redistest.Encode("v", "v"))
			c.Await("GET old:{feed:1}", rig.Bulk("old"))

			replica.Must("CLIENT", "UNPAUSE")
			r.awaitReadsOn(c, replica)
			r.expectReads(c, 20, "feed:1")

			// Its link goes down and stays down, while it still answers reads.
			primary.Must("ACL", "SETUSER", "default", "-psync", "-sync")
			replica.Must("CLIENT", "KILL", "TYPE", "master")
			c.Run("SET feed:1 new")
			time.Sleep(lagLimit)
			c.Expect("GET feed:1", rig.Bulk("new"))
			primary.Must("ACL", "SETUSER", "default", "+psync") // the older SYNC would leave it without an offset
			r.awaitReadsOn(c, replica)
			c.Expect("GET feed:1", rig.Bulk("new"))
		})
	}
}

func TestAReplicaOfABusyPrimaryIsRead(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica := redistest.StartReplica(t, primary)
	r := startMindingLag(t, primary.Addr)
	c, n := r.Client(), 0
	r.Eventually("many reads to reach the replica", func() bool {
		n++
		c.Run("SET feed:1 "+strconv.Itoa(n), "GET feed:1")
		return replica.Calls("get") > 100
	})
}

func TestAReadThatAReplicaHangsOnGoesToThePrimary(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica := redistest.StartReplica(t, primary)
	r := startReadingReplicas(t, primary.Addr)
	c := r.Client("SET feed:1 v")
	c.Await("WAIT 1 100", rig.Integer(1))
	r.awaitReadsOn(c, replica)
	replica.Freeze()
	r.expectReads(c, 3, "feed:1")
	replica.Thaw()
	r.awaitReadsOn(c, replica)
}

func TestAReplicaThatHidesItsLagIsNotRead(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica := redistest.StartReplica(t, primary)
	replica.Must("ACL", "SETUSER", "default", "-info")
	r := startReadingReplicas(t, primary.Addr)
	c := r.Client("SET feed:1 v")
	r.Eventually("a warning", func() bool {
		c.Expect("GET feed:1", rig.Bulk("v"))
		return r.Logs.FilterMessageSnippet("how far").Len() > 0
	})
	if reads := r.Stats().ReplicaReads; reads > 0 {
		t.Errorf("%d reads went to the replica", reads)
	}
}
