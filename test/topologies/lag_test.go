package topologies_test

import (
	"strconv"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

const lagLimit = 400 * time.Millisecond

// startMindingLag runs a sidecar that reads feed:* from replicas within lagLimit, and
// old:* from those within an hour.
func startMindingLag(t *testing.T, upstream string) *rig {
	t.Helper()
	config := sidecartest.ConfigFile(t, `rules:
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
			must(t, sentinels.Servers[0], "SENTINEL", "SET", "main", "down-after-milliseconds", "60000")
			return sentinelURL("redis", "", sentinels), primary, replica
		},
		"cluster": func(t *testing.T) (string, *redistest.Server, *redistest.Server) {
			cluster := steadyCluster(t, 1, 1)
			return cluster.Addr, cluster.Servers[0], cluster.Servers[1]
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			upstream, primary, replica := deploy(t)
			must(t, primary, "CONFIG", "SET", "repl-ping-replica-period", "3600")
			r := startMindingLag(t, upstream)
			c := r.client("SET feed:1 old", "SET old:{feed:1} old")
			r.await(c, "WAIT 1 100", integer(1))
			time.Sleep(2 * lagLimit) // a primary that is idle leaves nobody behind
			r.awaitReadsOn(c, replica)

			must(t, replica, "CLIENT", "PAUSE", "60000", "WRITE") // it serves reads, and applies nothing
			r.run(c, "SET feed:1 v", "SET old:{feed:1} v")
			time.Sleep(lagLimit)
			if calls := r.expectReads(c, 20, "feed:1", replica); calls[0] > 0 {
				t.Errorf("the replica had %d reads", calls[0])
			}
			r.expect(c, "MGET old:{feed:1} feed:1", redistest.Encode("v", "v"))
			r.await(c, "GET old:{feed:1}", bulk("old"))

			must(t, replica, "CLIENT", "UNPAUSE")
			r.awaitReadsOn(c, replica)
			r.expectReads(c, 20, "feed:1")

			// Its link goes down and stays down, while it still answers reads.
			must(t, primary, "ACL", "SETUSER", "default", "-psync", "-sync")
			must(t, replica, "CLIENT", "KILL", "TYPE", "master")
			r.run(c, "SET feed:1 new")
			time.Sleep(lagLimit)
			r.expect(c, "GET feed:1", bulk("new"))
			must(t, primary, "ACL", "SETUSER", "default", "+psync") // the older SYNC would leave it without an offset
			r.awaitReadsOn(c, replica)
			r.expect(c, "GET feed:1", bulk("new"))
		})
	}
}

func TestAReplicaOfABusyPrimaryIsRead(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica := redistest.StartReplica(t, primary)
	r := startMindingLag(t, primary.Addr)
	c, n := r.client(), 0
	r.eventually("many reads to reach the replica", func() bool {
		n++
		r.run(c, "SET feed:1 "+strconv.Itoa(n), "GET feed:1")
		return replica.Calls("get") > 100
	})
}

func TestAReadThatAReplicaHangsOnGoesToThePrimary(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica := redistest.StartReplica(t, primary)
	r := startReadingReplicas(t, primary.Addr)
	c := r.client("SET feed:1 v")
	r.await(c, "WAIT 1 100", integer(1))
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
	must(t, replica, "ACL", "SETUSER", "default", "-info")
	r := startReadingReplicas(t, primary.Addr)
	c := r.client("SET feed:1 v")
	r.eventually("a warning", func() bool {
		r.expect(c, "GET feed:1", bulk("v"))
		return r.Logs.FilterMessageSnippet("how far").Len() > 0
	})
	if reads := r.Stats().ReplicaReads; reads > 0 {
		t.Errorf("%d reads went to the replica", reads)
	}
}
