package admin

import (
	"cmp"
	"net/http"
	"time"
)

// Status is the state of the sidecar, apart from its Stats.
type Status struct {
	Version  string         `json:"version"`
	Started  time.Time      `json:"-"`
	Mode     Mode           `json:"mode"`
	Listen   []string       `json:"listen"` // as bound, so with the real port for port 0
	Upstream UpstreamStatus `json:"upstream"`
	Topology Topology       `json:"topology"`
	Tracking TrackingStatus `json:"tracking"`
	Rules    int            `json:"rules"`
	Fleet    *FleetStatus   `json:"fleet,omitempty"` // nil for a lone sidecar
}

// Mode says whether the sidecar acts on the hot keys it finds.
type Mode string

// The modes.
const (
	ModeActive  Mode = "active"
	ModeObserve Mode = "observe"
)

// UpstreamStatus is what the sidecar last saw of Redis.
type UpstreamStatus struct {
	Address       string `json:"address"`         // without credentials
	Reachable     bool   `json:"reachable"`       // some primary is up
	State         string `json:"state,omitempty"` // that of a Node, or UpstreamPartial
	Error         string `json:"error"`
	ServerVersion string `json:"server_version"`
}

// UpstreamPartial is the state of a cluster of which only some primaries are up.
const UpstreamPartial = "partial"

// Topology is how Redis is deployed. The zero value reads as TopologyUnknown.
type Topology string

// The topologies.
const (
	TopologySingle   Topology = "single"
	TopologySentinel Topology = "sentinel"
	TopologyCluster  Topology = "cluster"
	TopologyUnknown  Topology = "unknown" // Redis has not said yet
)

// TrackingStatus says whether Redis announces writes to cached keys, and if not, why.
type TrackingStatus struct {
	State  TrackingState `json:"state"`
	Reason string        `json:"reason"`
}

// TrackingState is the state of CLIENT TRACKING on the fill connections.
type TrackingState string

// The tracking states.
const (
	TrackingOn   TrackingState = "on"
	TrackingOff  TrackingState = "off"  // only max_age bounds a write made elsewhere
	TrackingIdle TrackingState = "idle" // nothing is cached, so nothing is tracked
)

type statusJSON struct {
	Status
	Nodes         []nodeJSON        `json:"nodes"`
	UptimeSeconds int64             `json:"uptime_seconds"`
	KeptOffRedis  float64           `json:"kept_off_redis"`
	Stats         map[string]uint64 `json:"stats"`
}

func (a api) status(w http.ResponseWriter, _ *http.Request) *refusal {
	status, stats := a.sidecar.Status(), a.sidecar.Stats()
	status.Topology = cmp.Or(status.Topology, TopologyUnknown)
	stats.UpstreamUp = status.Upstream.Reachable // Redis may have answered between the two
	values := map[string]uint64{}
	for _, f := range figures {
		values[f.statusName] = f.read(&stats)
	}
	return writeJSON(w, statusJSON{
		Status:        status,
		Nodes:         nodesToJSON(a.sidecar.Nodes()),
		UptimeSeconds: int64(time.Since(status.Started).Seconds()),
		KeptOffRedis:  round(stats.KeptOffRedis()),
		Stats:         values,
	})
}

func healthz(w http.ResponseWriter, _ *http.Request) *refusal { return writeText(w, "ok") }

// readyz ignores Redis being down: failing with it would take the application's whole
// Pod out of service, with all that it can do without Redis. Settings that cannot
// work are another matter, and should stop a rollout.
func (a api) readyz(w http.ResponseWriter, _ *http.Request) *refusal {
	if problem := a.sidecar.Problem(); problem != nil {
		return refuse(http.StatusServiceUnavailable, "not ready: %v", problem)
	}
	if !a.sidecar.Ready() {
		return refuse(http.StatusServiceUnavailable, "not ready: starting or stopping")
	}
	return writeText(w, "ok")
}
