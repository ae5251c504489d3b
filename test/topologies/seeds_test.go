package topologies_test

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"heatsink/internal/control/admin"
	"heatsink/internal/control/state"
	"heatsink/internal/testutil/redistest"
)

func (r *rig) expectReadyz(status int, text string) {
	r.t.Helper()
	request, _ := http.NewRequestWithContext(r.t.Context(), http.MethodGet, r.AdminURL+"/readyz", nil)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		r.t.Fatal(err)
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != status || !strings.Contains(string(body), text) {
		r.t.Fatalf("/readyz: got %d %s, want %d with %q", response.StatusCode, body, status, text)
	}
}

// expectUnusable wants the reason wherever one would look for it.
func (r *rig) expectUnusable(reason string) {
	r.t.Helper()
	c := r.Dial()
	if got := c.Read(); !strings.HasPrefix(got, "-ERR heatsink") || !strings.Contains(got, reason) {
		r.t.Fatalf("a client got %q, want %q", got, reason)
	}
	c.ExpectClosed()
	r.expectReadyz(http.StatusServiceUnavailable, reason)
	if status := r.Status(); !strings.Contains(status.Upstream.Error, reason) || status.Topology == admin.TopologySingle {
		r.t.Fatalf("the status is %+v", status)
	}
	r.eventually("the log to say why", func() bool { return r.Logs.FilterMessage("cannot use this Redis").Len() == 1 })
}

func TestAnySeedThatAnswersWillDo(t *testing.T) {
	t.Parallel()
	cluster, dead, hanging := steadyCluster(t, 2, 0), redistest.Start(t), redistest.Start(t)
	dead.Stop()
	hanging.Freeze()
	r := start(t, "redis://"+dead.Addr+","+hanging.Addr+","+cluster.Addr, "--connect-timeout", "1h")
	r.expect(r.Dial(), "MSET a 1 b 2", ok)
}

func TestRememberedNodesStandInForADeadSeed(t *testing.T) {
	t.Parallel()
	cluster, dir := redistest.StartCluster(t, 3, 1), t.TempDir()
	seed := cluster.Servers[0]
	heir, key := cluster.ReplicaOf(seed), cluster.KeyOn(seed, "k")
	flags := []string{"--state-dir", dir, "--fleet", "shop", "--fleet-url", "redis://" + cluster.Servers[1].Addr}
	first := start(t, seed.Addr, flags...)
	first.eventually("the nodes to be saved", func() bool { // before any stop, as a crash needs
		saved, _ := state.Dir(dir).Redis()
		return len(saved.Nodes[seed.Addr]) == len(cluster.Servers) && len(saved.Nodes) == 2
	})
	first.Stop()

	seed.Stop()
	first.eventually("the replica to take over", heir.IsPrimary)
	cluster.AwaitHealthy()
	r := start(t, seed.Addr, flags...)
	r.await(r.Dial(), "SET "+key+" v", ok)
	r.Stop()

	elsewhere := redistest.Start(t)
	elsewhere.Stop()
	r = start(t, elsewhere.Addr, "--state-dir", dir)
	r.expectNext(r.Dial(), "-ERR heatsink cannot reach Redis")
}

func TestSeveralSingleServersAreRefused(t *testing.T) {
	t.Parallel()
	a, b := redistest.Start(t), redistest.Start(t)
	start(t, a.Addr+","+b.Addr).expectUnusable("is not a cluster node")
}

func TestAClusterThatCannotBeReadIsNotServed(t *testing.T) {
	t.Parallel()
	cluster := steadyCluster(t, 2, 0, "--requirepass", "secret")
	for _, s := range cluster.Servers {
		must(t, s, "ACL", "SETUSER", "weak", "on", ">secret", "~*", "+@all", "-cluster")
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
		r.expect(c, "AUTH guess", "-WRONGPASS")
		send(c, login, "SET a 1", "SET b 1")
		r.expectNext(c, "-ERR heatsink cannot reach Redis: cannot read the cluster")
		c.ExpectClosed()
		r.expectUnusable("CLUSTER SLOTS")
		r.Stop()
		r = start(t, cluster.Addr, flags...)
		r.expectUnusable("CLUSTER SLOTS")

		setPassword("secret")
		r.Reload()
		r.eventually("readiness", r.Ready)
		r.expectReadyz(http.StatusOK, "ok")
		r.expect(r.client("AUTH secret"), "DEL a b", integer(0))
	}
}

func TestASingleServerNeedsNoPasswordInTheURL(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--requirepass", "secret")
	r := start(t, server.Addr)
	r.expectReadyz(http.StatusOK, "ok")
	r.expectCached(r.client("AUTH secret", "SET k v"), "k", "v")
	server.Stop()
	r.expectReadyz(http.StatusOK, "ok")
}

func TestAnAddressThatComesToLeadToAClusterIsServedAsOne(t *testing.T) {
	t.Parallel()
	cluster, address := steadyCluster(t, 2, 0), redistest.StartRelay(t, redistest.Start(t).Addr)
	r := start(t, address.Addr)
	earlier := r.client("MSET a 1 b 2")
	address.PointAt(cluster.Addr)
	r.expect(r.Dial(), "MSET a 1 b 2", ok)
	earlier.ExpectClosed()
}
