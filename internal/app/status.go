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
	problem := a.topology.Problem()
	if problem != nil {
		status.Upstream.Reachable, status.Upstream.Error = false, problem.Error()
	}
	switch m := a.topology.Map(); {
	case errors.Is(problem, topology.ErrUnreadable):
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
	p, d, c := a.proxy.Stats(), a.detector.Stats(clock.Now()), a.cache.Stats()
	saved, sumsRefused := a.topology.Totals()
	fleet, fleetUp := a.member.stats()
	var stateErrors uint64
	if a.keeper != nil {
		stateErrors = a.keeper.Errors()
	}
	return admin.Stats{
		Clients:              p.Clients,
		Scopes:               p.Scopes,
		Lanes:                p.Lanes,
		HotKeys:              d.Hot,
		PinnedKeys:           d.Pinned,
		CacheBytes:           int(c.Bytes),
		CacheEntries:         int(c.Entries),
		UpstreamUp:           a.health.status().Reachable,
		Observing:            a.proxy.Observing(),
		ConnectionsAccepted:  p.Accepted,
		RefusedMaxClients:    p.RefusedMaxClients,
		RefusedProtectedMode: p.RefusedProtectedMode,
		RefusedUpstreamDown:  p.RefusedRedisDown,
		CommandsCache:        p.Cache,
		CommandsLane:         p.Lane,
		CommandsOwn:          p.Own,
		CommandsRule:         p.Rule,
		SentByRules:          p.SentByRules,
		MergeSaved:           saved,
		MergeResent:          sumsRefused,
		Outages:              p.Outages,
		StaleReplies:         p.StaleReplies,
		OutageErrors:         p.OutageErrors,
		Redirects:            p.Redirects,
		ReplicaReads:         p.ReplicaReads,
		Fills:                c.Fills,
		FillsDropped:         c.FillsDropped,
		Barriers:             p.Barriers,
		HitReports:           p.HitReports,
		PermitChecks:         p.PermitChecks,
		Invalidations:        c.Invalidations,
		CacheEvictions:       c.Evictions,
		Promotions:           d.Promotions,
		DetectorOverflows:    d.Overflows,
		ScopeOverflows:       p.ScopeOverflows,
		LaneFailures:         p.LaneFailures,
		ProtocolErrors:       p.ProtocolErrors,
		SlowClients:          p.SlowClients,
		Counters:             admin.CounterStats(a.features.counters.Stats()),
		Stampedes:            a.stampedeStats(),
		Loads:                a.features.loader.Stats(),
		Persist:              admin.PersistStats(a.features.persister.Stats()),
		ReloadsOK:            a.reloadsOK.Load(),
		ReloadsFailed:        a.reloadsFailed.Load(),
		StateErrors:          stateErrors,
		FleetUp:              fleetUp,
		FleetPeers:           fleet.Peers,
		FleetReports:         fleet.Reports,
		FleetKeysReported:    fleet.KeysReported,
		FleetErrors:          fleet.Errors,
		FleetMalformed:       fleet.Malformed,
		FleetRepairs:         fleet.Repairs,
	}
}

// stampedeStats has the figures of rate_limit too.
func (a *App) stampedeStats() admin.StampedeStats {
	s := a.features.refresher.Stats()
	throttled, displaced := a.features.limiter.Stats()
	return admin.StampedeStats{
		Waiters: s.Waiters, Extended: s.Extended, ExtendLimits: s.ExtendLimits, EarlyMisses: s.EarlyMisses, Leases: s.Leases,
		WaitsFilled: s.WaitsFilled, WaitsMissed: s.WaitsMissed, Jittered: s.Jittered, Throttled: throttled,
		FallbacksError: s.FallbacksError, FallbacksFull: s.FallbacksFull + displaced,
	}
}

// Nodes returns the Redis servers in use, and the load sent to each.
func (a *App) Nodes() []admin.Node {
	var nodes []admin.Node
	for _, n := range a.topology.Nodes() {
		nodes = append(nodes, admin.Node(n))
	}
	return nodes
}

// Events returns the log of what the sidecar has done.
func (a *App) Events() *events.Log { return &a.events }
