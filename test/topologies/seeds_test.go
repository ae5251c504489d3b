package topologies_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"heatsink/internal/control/admin"
	"heatsink/internal/control/state"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func (r *router) expectReadyz(status int, text string) {
	r.T.Helper()
	if got := rig.Request(r.T, "GET "+r.AdminURL+"/readyz"); got.Status != status || !strings.Contains(got.Body, text) {
		r.T.Fatalf("/readyz: got %d %s, want %d with %q", got.Status, got.Body, status, text)
	}
}

// expectUnusable wants the reason wherever one would look for it.
func (r *router) expectUnusable(reason string) {
	r.T.Helper()
	c := r.Dial()
	if got := c.Read(); !strings.HasPrefix(got, "-ERR heatsink") || !strings.Contains(got, reason) {
		r.T.Fatalf("a client got %q, want %q", got, reason)
	}
	c.ExpectClosed()
	r.expectReadyz(http.StatusServiceUnavailable, reason)
	if status := r.Status(); !strings.Contains(status.Upstream.Error, reason) || status.Topology == admin.TopologySingle {
		r.T.Fatalf("the status is %+v", status)
	}
	r.Eventually("the log to say why", func() bool { return r.Logs.FilterMessage("cannot use this Redis").Len() == 1 })
}

func TestAnySeedThatAnswersWillDo(t *testing.T) {
	t.Parallel()
	cluster, dead, hanging := rig.Cluster(t, 2, 0).Cluster, redistest.Start(t), redistest.Start(t)
	dead.Stop()
	hanging.Freeze()
	r := start(t, "redis://"+dead.Addr+","+hanging.Addr+","+cluster.Addr, "--connect-timeout", "1h")
	r.Dial().Expect("MSET a 1 b 2", rig.OK)
}

func TestRememberedNodesStandInForADeadSeed(t *testing.T) {
	t.Parallel()
	cluster, dir := redistest.StartCluster(t, 3, 1), t.TempDir()
	seed := cluster.Servers[0]
	heir, key := cluster.ReplicaOf(seed), cluster.KeyOn(seed, "k")
	flags := []string{"--state-dir", dir, "--fleet", "shop", "--fleet-url", "redis://" + cluster.Servers[1].Addr}
	first := start(t, seed.Addr, flags...)
	first.Eventually("the nodes to be saved", func() bool { // before any stop, as a crash needs
		saved, _ := state.Dir(dir).Redis()
		return len(saved.Nodes[seed.Addr]) == len(cluster.Servers) && len(saved.Nodes) == 2
	})
	first.Stop()

	seed.Stop()
	first.Eventually("the replica to take over", heir.IsPrimary)
	cluster.AwaitHealthy()
	r := start(t, seed.Addr, flags...)
	r.Dial().Await("SET "+key+" v", rig.OK)
	r.Stop()

	elsewhere := redistest.Start(t)
	elsewhere.Stop()
	r = start(t, elsewhere.Addr, "--state-dir", dir)
	r.Dial().ExpectNext("-ERR heatsink cannot reach Redis")
}

func TestSeveralSingleServersAreRefused(t *testing.T) {
	t.Parallel()
	a, b := redistest.Start(t), redistest.Start(t)
	start(t, a.Addr+","+b.Addr).expectUnusable("is not a cluster node")
}

func TestAClusterThatCannotBeReadIsNotServed(t *testing.T) {
	t.Parallel()
	cluster := rig.Cluster(t, 2, 0, "--requirepass", "secret").Cluster
	for _, s := range cluster.Servers {
		s.Must("ACL", "SETUSER", "weak", "on", ">secret", "~*", "+@all", "-cluster")
	}
	both := cluster.Addr + "," + cluster.Servers[1].Addr
	start(t, both).expectUnusable("NOAUTH")
	start(t, "redis://:wrong@"+both).expectUnusable("WRONGPASS")
	start(t, "redis://weak:secret@"+cluster.Addr).expectUnusable("NOPERM")

	// With one seed, only a client's login can show that it is a cluster.
	for _, login := range []string{"AUTH secret", "HELLO 3 AUTH weak secret"} {
		file := filepath.Join(t.TempDir(), "password")
		setPassword := func(password string) {
			if err := os.WriteFile(file, []byte(password), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		setPassword("wrong")
		flags := []string{"--upstream-password-file", file, "--state-dir", t.TempDir()}
		r := start(t, cluster.Addr, flags...)
		c := r.Dial()
		c.Expect("AUTH guess", "-WRONGPASS")
		c.SendPipeline(login, "SET a 1", "SET b 1")
		c.ExpectNext("-ERR heatsink cannot reach Redis: cannot read the cluster")
		c.ExpectClosed()
		r.expectUnusable("CLUSTER SLOTS")
		r.Stop()
		r = start(t, cluster.Addr, flags...)
		r.expectUnusable("CLUSTER SLOTS")

		setPassword("secret")
		r.Reload()
		r.Eventually("readiness", r.Ready)
		r.expectReadyz(http.StatusOK, "ok")
		r.Client("AUTH secret").Expect("DEL a b", rig.Integer(0))
	}
}

func TestASingleServerNeedsNoPasswordInTheURL(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--requirepass", "secret")
	r := start(t, server.Addr)
	r.expectReadyz(http.StatusOK, "ok")
	r.expectCached(r.Client("AUTH secret", "SET k v"), "k", "v")
	server.Stop()
	r.expectReadyz(http.StatusOK, "ok")
}

func TestAnAddressThatComesToLeadToAClusterIsServedAsOne(t *testing.T) {
	t.Parallel()
	cluster, address := rig.Cluster(t, 2, 0).Cluster, redistest.StartRelay(t, redistest.Start(t).Addr)
	r := start(t, address.Addr)
	earlier := r.Client("MSET a 1 b 2")
	address.PointAt(cluster.Addr)
	r.Dial().Expect("MSET a 1 b 2", rig.OK)
	earlier.ExpectClosed()
}
