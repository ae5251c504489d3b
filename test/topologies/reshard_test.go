package topologies_test

import (
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestReshardUnderLoadShowsClientsNothing(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	empty := cluster.AddPrimary()
	rig.Configure(t, cluster.Servers, "cluster-node-timeout", "60000")
	first, second, third := cluster.Servers[0], cluster.Servers[1], cluster.Servers[2]
	tagA, tagB := tagOn(cluster, first), tagOn(cluster, second)
	r := start(t, cluster.Addr)
	l := r.startLoad(tagA, tagB, flawless)
	l.awaitHitsAndMerges()

	for _, move := range []struct {
		firstKey string
		to       *redistest.Server
	}{
		{l.counter, second}, {l.page, third}, {l.counter, empty},
		{l.workers[0].register, empty}, {l.workers[0].log, first}, {l.page, second},
	} {
		slot, redirects := cluster.Slot(move.firstKey), r.Traffic().Redirects
		cluster.BeginMove(slot, move.to)
		l.advance()
		cluster.MoveKeys(slot, move.firstKey)
		l.advance()
		cluster.MoveKeys(slot)
		l.advance()
		cluster.FinishMove(slot)
		l.advance()
		if r.Traffic().Redirects == redirects {
			t.Fatalf("moving %s caused no redirect", move.firstKey)
		}
		cluster.AwaitHealthy()
	}
	l.awaitHitsAndMerges()
	l.finish(first)
}

// halfMoved is a slot on its way to another node. One key has gone and one has not.
type halfMoved struct {
	*router
	cluster       *redistest.Cluster
	slot          int
	gone, staying string
	c             *redistest.Conn
}

func startHalfMoved(t *testing.T) halfMoved {
	t.Helper()
	cluster := rig.Cluster(t, 2, 0).Cluster
	tag := tagOn(cluster, cluster.Servers[0])
	h := halfMoved{router: start(t, cluster.Addr), cluster: cluster, slot: cluster.Slot(tag), gone: tag + "gone", staying: tag + "staying"}
	h.c = h.Client("SET "+h.gone+" 1", "SET "+h.staying+" 1")
	h.RepeatUntilOnLane(h.c, "TOUCH", h.gone)
	h.expectCached(h.c, h.gone, "1")
	cluster.BeginMove(h.slot, cluster.Servers[1])
	cluster.MoveKeys(h.slot, h.gone)
	return h
}

// awaitRetries waits until a command has been turned away again and again.
func (h halfMoved) awaitRetries(since uint64) {
	h.T.Helper()
	h.Eventually("TRYAGAIN to be retried", func() bool { return h.Traffic().Redirects > since+10 })
}

func TestAskIsFollowedInOrderAndMovesNoSlot(t *testing.T) {
	t.Parallel()
	h := startHalfMoved(t)
	fresh := h.gone + ":new"
	h.c.SendPipeline("INCR "+h.gone, "INCR "+h.staying, "GET "+h.gone, "SET "+fresh+" a", "INCR "+h.gone,
		"APPEND "+fresh+" b", "GET "+h.staying, "GET "+fresh, "GET "+h.gone)
	h.c.ExpectNext(rig.Integer(2), rig.Integer(2), rig.Bulk("2"), rig.OK, rig.Integer(3), rig.Integer(2), rig.Bulk("2"), rig.Bulk("ab"), rig.Bulk("3"))

	before := h.Traffic().Redirects
	h.c.Expect("INCR "+h.staying, rig.Integer(3))
	if n := h.Traffic().Redirects - before; before == 0 || n > 0 {
		t.Errorf("%d redirects for the keys that had gone and %d for the one that had not; want some and none", before, n)
	}

	h.cluster.FinishMove(h.slot)
	h.expectCached(h.c, h.gone, "3")
	h.cluster.Servers[1].Must("SET", h.gone, "elsewhere")
	h.c.Await("GET "+h.gone, rig.Bulk("elsewhere"))
}

func TestTryAgainHoldsBackLaterWritesUntilTheSlotHasMoved(t *testing.T) {
	t.Parallel()
	h := startHalfMoved(t)
	before := h.Traffic().Redirects
	h.c.SendPipeline("MSET "+h.gone+" 10 "+h.staying+" 20", "INCR "+h.staying, "INCR "+h.gone,
		"MGET "+h.gone+" "+h.staying, "INCR "+h.staying)
	h.awaitRetries(before)
	if got := h.cluster.Servers[0].Must("GET", h.staying); got != rig.Bulk("1") {
		t.Fatalf("%s is %q while the MSET before its INCR has not run", h.staying, got)
	}
	h.Dial().Expect("STRLEN "+h.gone, rig.Integer(1)) // others go on

	h.cluster.FinishMove(h.slot)
	h.c.ExpectNext(rig.OK, rig.Integer(21), rig.Integer(11), redistest.Encode("11", "21"), rig.Integer(22))
}

func TestASlotThatStaysHalfMovedFailsOnlyTheCommandThatSpansIt(t *testing.T) {
	t.Parallel()
	h := startHalfMoved(t)
	h.c.Timeout *= 3
	h.c.SendPipeline("MGET "+h.gone+" "+h.staying, "INCR "+h.gone, "INCR "+h.staying)
	h.c.ExpectNext("-TRYAGAIN", rig.Integer(2), rig.Integer(2))
}

func TestAskToANodeWithoutSlotsNeedsNoRightToReadOnly(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 1, 0)
	empty := cluster.AddPrimary()
	for _, s := range cluster.Servers {
		s.Must(strings.Fields("ACL SETUSER app on >secret ~* +@all -readonly")...)
	}
	r := start(t, cluster.Addr)
	c := r.Client("AUTH app secret")

	cluster.BeginMove(cluster.Slot("k"), empty)
	c.Expect("INCR k", rig.Integer(1))
}

// A primary that loses its last slot turns into a replica of the one that took it,
// and at first has none of the keys. It must redirect reads, not answer them.
func TestANodeThatLosesItsLastSlotAnswersNoReads(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 1, 0)
	first, visited, slot := cluster.Servers[0], cluster.AddPrimary(), cluster.Slot("k")
	r := start(t, cluster.Addr, "--observe")
	c := r.Client("SET k v")

	cluster.BeginMove(slot, visited)
	cluster.MoveKeys(slot)
	c.Expect("GET k", rig.Bulk("v"))
	cluster.FinishMove(slot)
	c.Expect("GET k", rig.Bulk("v"))
	cluster.AwaitHealthy()

	cluster.MoveSlot(slot, first)
	c.Expect("GET k", rig.Bulk("v"))
}

func TestRedirectsAreFollowedHoweverTheyNameTheNode(t *testing.T) {
	t.Parallel()
	type naming struct{ name, endpointType, hostname, inRedirect string }
	cluster := rig.Cluster(t, 2, 0).Cluster
	namings := []naming{{name: "address", inRedirect: " 127.0.0.1:"}}
	if cluster.Servers[0].AtLeast(7, 0) { // earlier servers have no other way
		namings = append(namings,
			naming{"empty host", "unknown-endpoint", "", " :"},
			naming{"missing hostname", "hostname", "", " ?:"},
			naming{"hostname", "hostname", "localhost", " localhost:"})
	}
	for _, n := range namings {
		t.Log(n.name)
		if n.endpointType != "" {
			rig.Configure(t, cluster.Servers, "cluster-announce-hostname", n.hostname)
			rig.Configure(t, cluster.Servers, "cluster-preferred-endpoint-type", n.endpointType)
		}
		from, to := cluster.Servers[0], cluster.Servers[1]
		key, other := cluster.KeyOn(from, "key"), cluster.KeyOn(to, "other")
		redistest.Eventually(t, "redirects to have "+n.inRedirect, func() bool {
			return strings.Contains(from.Do("GET", other), n.inRedirect) && strings.Contains(to.Do("GET", key), n.inRedirect)
		})
		r := start(t, cluster.Addr)
		c := r.Client("SET " + key + " 0")
		r.RepeatUntilOnLane(c, "TOUCH", key)

		slot := cluster.Slot(key)
		cluster.BeginMove(slot, to)
		cluster.MoveKeys(slot)
		c.Expect("INCR "+key, rig.Integer(1))
		cluster.FinishMove(slot)
		c.Expect("INCR "+key, rig.Integer(2))
		r.expectCached(c, key, "2")
		if nodes := r.Nodes(); len(nodes) != 2 {
			t.Errorf("the sidecar knows of %v, want two nodes", nodes)
		}
		r.Stop()
	}
}
