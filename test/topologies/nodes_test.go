package topologies_test

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/control/admin"
	"heatsink/internal/testutil/rig"
)

// nodeOfHotKey returns the node that the list of hot keys gives for a key.
func (r *router) nodeOfHotKey(key string) string {
	r.T.Helper()
	if k := r.Listed(key); k.Hot {
		return k.Node
	}
	return ""
}

func TestAPINamesAHotKeysNodeAndEachNodesLoad(t *testing.T) {
	t.Parallel()
	const writes = 300
	cluster := rig.Cluster(t, 2, 1).Cluster
	busy, quiet := cluster.Servers[0], cluster.Servers[1]
	key := cluster.KeyOn(busy, "key")
	r := start(t, cluster.Addr)
	c := r.Dial()
	for range writes {
		c.Run("SET " + key + " v")
	}
	if got := r.nodeOfHotKey(key); got != busy.Addr {
		t.Errorf("the hot key is listed on %q, want %s", got, busy.Addr)
	}

	var status struct {
		Topology string
		Nodes    []struct {
			admin.Node
			Share float64
		}
	}
	r.DecodeAPI("GET /status", &status)
	if status.Topology != "cluster" || len(status.Nodes) != len(cluster.Servers) {
		t.Fatalf("the status is %+v, want a cluster with all its nodes", status)
	}
	metrics := r.Metrics()
	for _, n := range status.Nodes {
		role, slots := "replica", 0
		if n.Address == busy.Addr || n.Address == quiet.Addr {
			role, slots = "primary", 8192
		}
		if loaded := n.Commands >= writes && n.Share > 0.9; n.Role != role || n.Slots != slots || loaded != (n.Address == busy.Addr) {
			t.Errorf("the status has %+v, want a %s with %d slots, and the load on %s", n, role, slots, busy.Addr)
		}
		for _, line := range []string{
			fmt.Sprintf("heatsink_node_commands_total{node=%q} %d\n", n.Address, n.Commands),
			fmt.Sprintf("heatsink_node_slots{node=%q,role=%q} %d\n", n.Address, role, slots),
		} {
			if !strings.Contains(metrics, line) {
				t.Errorf("the metrics lack %q", line)
			}
		}
	}

	cluster.MoveSlot(cluster.Slot(key), quiet)
	r.Eventually("the hot key to be listed on its new node", func() bool { return r.nodeOfHotKey(key) == quiet.Addr })
}
