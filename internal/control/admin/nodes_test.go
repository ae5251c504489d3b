package admin

import (
	"strings"
	"testing"
)

func threeNodes() *fake {
	return &fake{status: Status{Topology: TopologyCluster}, nodes: []Node{
		{Address: "c:1", Role: "replica"},
		{Address: "a:1", Role: "primary", Slots: 16000, Commands: 30},
		{Address: "b:1", Role: "primary", Slots: 384, Commands: 10},
	}}
}

func TestStatusShowsEachNodesShare(t *testing.T) {
	w := call(Handler(threeNodes(), fixed("")), "GET /api/v1/status")
	expect(t, w, 200, `"topology":"cluster"`)
	expect(t, w, 200, `"nodes":[{"address":"a:1","role":"primary","slots":16000,"commands":30,"share":0.75},`+
		`{"address":"b:1","role":"primary","slots":384,"commands":10,"share":0.25},`+
		`{"address":"c:1","role":"replica","slots":0,"commands":0,"share":0}]`)
}

func TestShareIsZeroBeforeTheFirstCommand(t *testing.T) {
	expect(t, call(Handler(&fake{nodes: []Node{{Address: "a:1"}}}, fixed("")), "GET /api/v1/status"), 200, `"share":0}`)
}

func TestNodeMetricsFollowTheTopology(t *testing.T) {
	f := threeNodes()
	h := ProbeHandler(f)
	expect(t, call(h, "GET /metrics"), 200, `heatsink_node_commands_total{node="a:1"} 30`)
	expect(t, call(h, "GET /metrics"), 200, `heatsink_node_slots{node="b:1",role="primary"} 384`)

	f.nodes = []Node{{Address: "c:1", Role: "primary", Slots: 16384, Commands: 5}, {Address: "\xff:1", Role: "replica"}}
	w := call(h, "GET /metrics")
	expect(t, w, 200, `heatsink_node_slots{node="c:1",role="primary"} 16384`)
	if strings.Contains(w.Body.String(), `"a:1"`) {
		t.Error("a node that has left is still listed")
	}
}
