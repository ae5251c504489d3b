package app

import (
	"errors"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/control/admin"
	"heatsink/internal/control/events"
	"heatsink/internal/redis/topology"
)

// firstLookTime is how long after the start readiness waits to hear what Redis is.
const firstLookTime = 500 * time.Millisecond

// Ready reports whether the sidecar takes clients, and its warm start has ended.
func (a *App) Ready() bool { return a.Problem() == nil && a.warm() && !a.stopping.Load() }

// Problem returns why the settings do not fit the Redis that answers, or nil.
func (a *App) Problem() error {
	select {
	case <-a.topology.Tried():
	case <-time.After(firstLookTime - time.Since(a.started)):
	}
	return a.topology.Problem()
}

// Status returns the state of the sidecar and of Redis.
func (a *App) Status() admin.Status {
	status := admin.Status{
		Version:  Version(),
		Started:  a.started,
		Mode:     a.Mode(),
		Listen:   a.listenNames(),
		Upstream: a.health.status(),
		Tracking: admin.TrackingStatus{State: admin.TrackingIdle},
		Rules:    a.proxy.Rules().Len(),
		Fleet:    a.member.status(),
	}
	switch m := a.topology.Map(); {
	case errors.Is(a.topology.Problem(), topology.ErrUnreadable):
		status.Topology = admin.TopologyCluster
	case m == nil:
	case m.Cluster:
		status.Topology = admin.TopologyCluster
	case a.cfg.Upstream.Sentinels != nil:
		status.Topology = admin.TopologySentinel
	default:
		status.Topology = admin.TopologySingle
	}
	if on, problem := a.proxy.Tracking(); problem != "" {
		status.Tracking = admin.TrackingStatus{State: admin.TrackingOff, Reason: problem}
	} else if on {
		status.Tracking.State = admin.TrackingOn
	}
	return status
}

// Stats returns the figures of all the parts.
func (a *App) Stats() admin.Stats {
	s := admin.Stats{
		ProxyStats:    a.proxy.Stats(),
		CacheStats:    a.cache.Stats(),
		DetectorStats: a.detector.Stats(clock.Now()),
		Counters:      a.features.counters.Stats(),
		Stampedes:     admin.StampedeStats{Stats: a.features.refresher.Stats(), LimiterStats: a.features.limiter.Stats()},
		Loads:         a.features.loader.Stats(),
		Persist:       a.features.persister.Stats(),
		Alerts:        a.alerts.Stats(),
		UpstreamUp:    a.health.status().Reachable,
		ReloadsOK:     a.reloadsOK.Load(),
		ReloadsFailed: a.reloadsFailed.Load(),
	}
	s.UnrelievedOps = uint64(a.unrelievedOps())
	s.Stampedes.FallbacksFull += s.Stampedes.Displaced
	s.MergeSaved, s.MergeResent = a.topology.Totals()
	if a.member.pusher != nil {
		s.FleetStats = a.member.pusher.Stats()
	}
	if a.keeper != nil {
		s.StateErrors = a.keeper.Errors()
	}
	return s
}

// Nodes returns the Redis servers in use, how they are, and the load sent to each.
func (a *App) Nodes() []admin.Node {
	var nodes []admin.Node
	found := a.health.findings()
	for _, n := range a.topology.Nodes() {
		node := admin.Node{Address: n.Address, Role: n.Role, Slots: n.Slots, Commands: n.Commands, State: string(found[n.Address].State)}
		if f := found[n.Address]; f.troubled() {
			node.Error = f.problem()
		}
		nodes = append(nodes, node)
	}
	return nodes
}

// Events returns the log of what the sidecar has done.
func (a *App) Events() *events.Log { return &a.events }
