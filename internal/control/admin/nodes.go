package admin

import (
	"cmp"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"heatsink/internal/redis/topology"
)

// Node is one Redis server, and the load that this sidecar puts on it.
type Node struct {
	Address  string `json:"address"`
	Role     string `json:"role"`     // "primary" or "replica"
	Slots    int    `json:"slots"`    // the hash slots that it owns
	Commands uint64 `json:"commands"` // sent to it so far

	// State is "up", or what keeps a primary from taking commands. Replicas are not asked.
	State string `json:"state,omitempty"`
	Error string `json:"error,omitempty"`
}

type nodeJSON struct {
	Node
	Share float64 `json:"share"` // of all nodes' commands
}

func nodesToJSON(nodes []Node) []nodeJSON {
	slices.SortFunc(nodes, func(x, y Node) int { return cmp.Compare(x.Address, y.Address) })
	var all uint64
	for _, n := range nodes {
		all += n.Commands
	}
	listed := make([]nodeJSON, len(nodes))
	for i, n := range nodes {
		listed[i] = nodeJSON{n, round(float64(n.Commands) / float64(all))}
	}
	return listed
}

const (
	nodeCommandsMetric = "heatsink_node_commands_total"
	nodeSlotsMetric    = "heatsink_node_slots"
	nodeUpMetric       = "heatsink_node_up"
)

// nodeCollector reads Nodes once per scrape, so a node that has left the
// topology leaves the metrics too.
type nodeCollector struct {
	sidecar             Sidecar
	commands, slots, up *prometheus.Desc
}

func newNodeCollector(sidecar Sidecar) nodeCollector {
	return nodeCollector{
		sidecar:  sidecar,
		commands: prometheus.NewDesc(nodeCommandsMetric, "Commands sent to each Redis server.", []string{"node"}, nil),
		slots:    prometheus.NewDesc(nodeSlotsMetric, "Hash slots that each Redis server owns.", []string{"node", "role"}, nil),
		up:       prometheus.NewDesc(nodeUpMetric, "1 if a primary takes commands, else 0.", []string{"node"}, nil),
	}
}

func (c nodeCollector) Describe(out chan<- *prometheus.Desc) {
	out <- c.commands
	out <- c.slots
	out <- c.up
}

func (c nodeCollector) Collect(out chan<- prometheus.Metric) {
	for _, n := range c.sidecar.Nodes() {
		address := strings.ToValidUTF8(n.Address, "\ufffd") // it is whatever Redis announced, and a label must be UTF-8
		out <- prometheus.MustNewConstMetric(c.commands, prometheus.CounterValue, float64(n.Commands), address)
		out <- prometheus.MustNewConstMetric(c.slots, prometheus.GaugeValue, float64(n.Slots), address, n.Role)
		if n.State != "" {
			up := 0.0
			if n.State == string(topology.Up) {
				up = 1
			}
			out <- prometheus.MustNewConstMetric(c.up, prometheus.GaugeValue, up, address)
		}
	}
}
