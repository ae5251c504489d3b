package topologies_test

import (
	"cmp"
	"net"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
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
	c := r.Client("SET "+lost+" old", "SET "+kept+" 0")
	r.expectCached(c, lost, "old")

	down.Stop()
	r.Eventually("its slots to fail", func() bool { return strings.HasPrefix(c.Ask("GET "+lost), "-CLUSTERDOWN") })
	for i, c := range []*redistest.Conn{c, r.Dial()} {
		c.SendPipeline("INCR "+kept, "INCR "+lost, "MGET "+kept+" "+lost, "INCR "+kept, "PING")
		c.ExpectNext(rig.Integer(2*i+1), "-CLUSTERDOWN", "-CLUSTERDOWN", rig.Integer(2*i+2), rig.Pong)
	}
	r.expectCached(c, kept, "4")

	down.Restart()
	c.Await("GET "+lost, rig.Null)
	c.Run("SET " + lost + " new")
	r.RepeatUntilOnLane(c, "TOUCH", lost)
	r.expectCached(c, lost, "new")
}

// A frozen node takes connections and closes none, so only its silence gives it away.
func TestOneNodeFrozenFailsOnlyItsSlotsAndComesBack(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0, "--cluster-require-full-coverage", "no")
	r := start(t, cluster.Addr)
	frozen, up := homeAndAnother(cluster)
	lost, kept := cluster.KeyOn(frozen, "lost"), cluster.KeyOn(up, "kept")
	c := r.Client()
	r.RepeatUntilOnLane(c, "TOUCH", lost)
	r.RepeatUntilOnLane(c, "TOUCH", kept)

	frozen.Freeze()
	r.Eventually("the silence to be noticed", func() bool { return r.Logs.FilterMessageSnippet("does not answer; its slots fail").Len() > 0 })
	for i, c := range []*redistest.Conn{c, r.Dial()} {
		c.SendPipeline("INCR "+kept, "INCR "+lost, "INCR "+kept, "PING")
		c.ExpectNext(rig.Integer(2*i+1), "-CLUSTERDOWN", rig.Integer(2*i+2), rig.Pong)
	}
	if status := r.Status().Upstream; !status.Reachable {
		t.Errorf("the status is %+v, though two nodes answer", status)
	}

	frozen.Thaw()
	c.Await("INCR "+lost, rig.Integer(1))
}

// The sidecar's own first PING for a client goes to one primary, and here that one hangs.
func TestAClientThatConnectsAsANodeHangsIsServedByTheOthers(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0, "--cluster-require-full-coverage", "no")
	frozen, up := homeAndAnother(cluster)
	key := cluster.KeyOn(up, "key")
	r := start(t, cluster.Addr)
	r.Client("SET " + key + " v")

	frozen.Freeze()
	defer frozen.Thaw()
	r.Dial().Expect("GET "+key, rig.Bulk("v"))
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
	turnedAway.ExpectNext("-ERR heatsink cannot reach Redis")
	turnedAway.ExpectClosed()

	for _, s := range cluster.Servers {
		s.Restart()
	}
	r.awaitAnew("SET "+key+" v", rig.OK)
	r.expectCached(r.Client(), key, "v")
}

func TestClusterWithAPasswordLogsEachClientInOnEachNode(t *testing.T) {
	t.Parallel()
	cluster := rig.Cluster(t, 2, 0, "--requirepass", "secret").Cluster
	here, there := cluster.KeyOn(cluster.Servers[0], "here"), cluster.KeyOn(cluster.Servers[1], "there")
	r := start(t, "redis://:secret@"+cluster.Addr)
	c := r.Client("AUTH secret", "MSET "+here+" 1 "+there+" 2")
	r.expectCached(c, here, "1")
	r.expectCached(c, there, "2")

	stranger := r.Dial()
	stranger.Expect("AUTH wrong", "-WRONGPASS")
	for _, command := range []string{"GET " + here, "GET " + there, "INCR " + there, "MGET " + here + " " + there} {
		stranger.Expect(command, "-NOAUTH")
	}

	slot := cluster.Slot(here)
	cluster.BeginMove(slot, cluster.Servers[1])
	cluster.MoveKeys(slot)
	c.Expect("INCR "+here, rig.Integer(2))
	cluster.FinishMove(slot)
	c.Expect("INCR "+here, rig.Integer(3))
	stranger.Expect("GET "+here, "-NOAUTH")
}

// startBehindRelay runs a cluster of one node, which announces a relay as its address.
func startBehindRelay(t *testing.T) (*router, *redistest.Server, *redistest.Relay) {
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
		c := r.Client("SET k 1")
		calls, release := node.Calls(last), relay.Hold(lane, redistest.ToClient)
		c.SendPipeline(commands...)
		r.Eventually("Redis to run the pipeline", func() bool { return node.Calls(last) > calls })
		relay.Cut(lane)
		release()
		return c
	}

	loseReplies("strlen", "GET k", "STRLEN k").ExpectNext(rig.Bulk("1"), rig.Integer(1))

	loseReplies("incr", "INCR k").ExpectClosed()
	r.Dial().Expect("GET k", rig.Bulk("2"))

	// Sent again, the GET would show the INCR that came after it.
	loseReplies("incr", "GET k", "INCR k").ExpectClosed()
	r.Dial().Expect("GET k", rig.Bulk("2"))
}
