package topologies_test

import (
	"cmp"
	"net"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

// homeAndAnother returns first the primary that is missed most: the one that has
// the commands without keys, and that a new client is connected to.
func homeAndAnother(cluster *redistest.Cluster) (home, other *redistest.Server) {
	servers := slices.SortedFunc(slices.Values(cluster.Servers), func(a, b *redistest.Server) int { return cmp.Compare(a.Addr, b.Addr) })
	return servers[0], servers[1]
}

func TestOneNodeDownFailsOnlyItsSlotsAndComesBack(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0, "--cluster-require-full-coverage", "no")
	r := start(t, cluster.Addr)
	down, up := homeAndAnother(cluster)
	lost, kept := cluster.KeyOn(down, "lost"), cluster.KeyOn(up, "kept")
	c := r.client("SET "+lost+" old", "SET "+kept+" 0")
	r.expectCached(c, lost, "old")

	down.Stop()
	r.eventually("its slots to fail", func() bool { return strings.HasPrefix(do(c, "GET "+lost), "-CLUSTERDOWN") })
	for i, c := range []*redistest.Conn{c, r.Dial()} {
		send(c, "INCR "+kept, "INCR "+lost, "MGET "+kept+" "+lost, "INCR "+kept, "PING")
		r.expectNext(c, integer(2*i+1), "-CLUSTERDOWN", "-CLUSTERDOWN", integer(2*i+2), pong)
	}
	r.expectCached(c, kept, "4")

	down.Restart()
	r.await(c, "GET "+lost, null)
	r.run(c, "SET "+lost+" new")
	r.joinLaneOf(c, lost)
	r.expectCached(c, lost, "new")
}

// A frozen node takes connections and closes none, so only its silence gives it away.
func TestOneNodeFrozenFailsOnlyItsSlotsAndComesBack(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0, "--cluster-require-full-coverage", "no")
	r := start(t, cluster.Addr)
	frozen, up := homeAndAnother(cluster)
	lost, kept := cluster.KeyOn(frozen, "lost"), cluster.KeyOn(up, "kept")
	c := r.client()
	r.joinLaneOf(c, lost)
	r.joinLaneOf(c, kept)

	frozen.Freeze()
	r.eventually("the silence to be noticed", func() bool { return r.Logs.FilterMessageSnippet("does not answer; its slots fail").Len() > 0 })
	for i, c := range []*redistest.Conn{c, r.Dial()} {
		send(c, "INCR "+kept, "INCR "+lost, "INCR "+kept, "PING")
		r.expectNext(c, integer(2*i+1), "-CLUSTERDOWN", integer(2*i+2), pong)
	}
	if status := r.Status().Upstream; !status.Reachable {
		t.Errorf("the status is %+v, though two nodes answer", status)
	}

	frozen.Thaw()
	r.await(c, "INCR "+lost, integer(1))
}

func TestClusterThatIsDownAtTheStartIsRecognisedLater(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, 0)
	key := cluster.KeyOn(cluster.Servers[1], "key")
	for _, s := range cluster.Servers {
		s.Stop()
	}
	r := start(t, cluster.Addr)
	turnedAway := r.Dial()
	r.expectNext(turnedAway, "-ERR heatsink cannot reach Redis")
	turnedAway.ExpectClosed()

	for _, s := range cluster.Servers {
		s.Restart()
	}
	r.awaitAnew("SET "+key+" v", ok)
	r.expectCached(r.client(), key, "v")
}

func TestClusterWithAPasswordLogsEachClientInOnEachNode(t *testing.T) {
	t.Parallel()
	cluster := steadyCluster(t, 2, 0, "--requirepass", "secret")
	here, there := cluster.KeyOn(cluster.Servers[0], "here"), cluster.KeyOn(cluster.Servers[1], "there")
	r := start(t, "redis://:secret@"+cluster.Addr)
	c := r.client("AUTH secret", "MSET "+here+" 1 "+there+" 2")
	r.expectCached(c, here, "1")
	r.expectCached(c, there, "2")

	stranger := r.Dial()
	r.expect(stranger, "AUTH wrong", "-WRONGPASS")
	for _, command := range []string{"GET " + here, "GET " + there, "INCR " + there, "MGET " + here + " " + there} {
		r.expect(stranger, command, "-NOAUTH")
	}

	slot := cluster.Slot(here)
	cluster.BeginMove(slot, cluster.Servers[1])
	cluster.MoveKeys(slot)
	r.expect(c, "INCR "+here, integer(2))
	cluster.FinishMove(slot)
	r.expect(c, "INCR "+here, integer(3))
	r.expect(stranger, "GET "+here, "-NOAUTH")
}

// startBehindRelay runs a cluster of one node, which announces a relay as its address.
func startBehindRelay(t *testing.T) (*rig, *redistest.Server, *redistest.Relay) {
	t.Helper()
	relay := redistest.StartRelay(t, "") // its server must know its port first
	_, port, _ := net.SplitHostPort(relay.Addr)
	node := redistest.StartCluster(t, 1, 0, "--cluster-announce-ip", "127.0.0.1", "--cluster-announce-port", port).Servers[0]
	relay.PointAt(node.Addr)
	return start(t, relay.Addr, "--observe"), node, relay
}

func TestALostLaneRepeatsReadsAndNeverWrites(t *testing.T) {
	t.Parallel()
	const lane = "heatsink-lane"
	r, node, relay := startBehindRelay(t)
	// loseReplies has Redis run a pipeline, and cuts the lane before it has answered.
	loseReplies := func(last string, commands ...string) *redistest.Conn {
		c := r.client("SET k 1")
		calls, release := node.Calls(last), relay.Hold(lane, redistest.ToClient)
		send(c, commands...)
		r.eventually("Redis to run the pipeline", func() bool { return node.Calls(last) > calls })
		relay.Cut(lane)
		release()
		return c
	}

	r.expectNext(loseReplies("strlen", "GET k", "STRLEN k"), bulk("1"), integer(1))

	loseReplies("incr", "INCR k").ExpectClosed()
	r.expect(r.Dial(), "GET k", bulk("2"))

	// Sent again, the GET would show the INCR that came after it.
	loseReplies("incr", "GET k", "INCR k").ExpectClosed()
	r.expect(r.Dial(), "GET k", bulk("2"))
}
