package topologies_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"heatsink/internal/control/admin"
)

func (r *rig) get(path string) string {
	r.t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(r.AdminURL + path)
	if err != nil {
		r.t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		r.t.Fatalf("GET %s: %s, %v: %s", path, response.Status, err, body)
	}
	return string(body)
}

func (r *rig) getJSON(path string, into any) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.get(path)), into); err != nil {
		r.t.Fatal(err)
	}
}

// nodeOfHotKey returns the node that the list of hot keys gives for a key.
func (r *rig) nodeOfHotKey(key string) string {
	r.t.Helper()
	var list struct {
		Keys []struct {
			Key, Node string
			Hot       bool
		}
	}
	r.getJSON("/api/v1/hotkeys", &list)
	for _, k := range list.Keys {
		if k.Key == key && k.Hot {
			return k.Node
		}
	}
	return ""
}

func TestAPINamesAHotKeysNodeAndEachNodesLoad(t *testing.T) {
	t.Parallel()
	const writes = 300
	cluster := steadyCluster(t, 2, 1)
	busy, quiet := cluster.Servers[0], cluster.Servers[1]
	key := cluster.KeyOn(busy, "key")
	r := start(t, cluster.Addr)
	c := r.Dial()
	for range writes {
		r.run(c, "SET "+key+" v")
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
	r.getJSON("/api/v1/status", &status)
	if status.Topology != "cluster" || len(status.Nodes) != len(cluster.Servers) {
		t.Fatalf("the status is %+v, want a cluster with all its nodes", status)
	}
	metrics := r.get("/metrics")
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
	r.eventually("the hot key to be listed on its new node", func() bool { return r.nodeOfHotKey(key) == quiet.Addr })
}
