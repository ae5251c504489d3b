package proxy

import (
	"sync/atomic"

	"heatsink/internal/redis/backend"
)

// Stats is what a Server holds and has done.
// The tags declare the metrics, as admin.Stats describes.
type Stats struct {
	Clients   int   `gauge:"clients" help:"Clients connected."`
	Scopes    int   `gauge:"scopes" help:"Combinations of credentials, database and protocol in use."`
	Lanes     int   `gauge:"lanes" help:"Shared connections open to Redis."`
	Dedicated int64 `gauge:"dedicated_connections" help:"Redis connections that clients have to themselves."`
	Buffered  int64 `gauge:"buffered_bytes" help:"Bytes of total-buffer in use."`
	Observing bool  `gauge:"observing" help:"1 in observe mode, else 0."`

	ConnectionsAccepted  uint64 `counter:"connections_accepted" help:"Client connections accepted."`
	RefusedMaxClients    uint64 `counter:"connections_refused" label:"reason=max_clients" help:"Client connections refused."`
	RefusedProtectedMode uint64 `counter:"connections_refused" label:"reason=protected_mode"`
	RefusedUpstreamDown  uint64 `counter:"connections_refused" label:"reason=upstream_down"`

	// Each client command is in exactly one of these. Those that were merged are in CommandsLane.
	CommandsCache uint64 `counter:"commands" label:"path=cache" help:"Client commands, by the path they took."`
	CommandsLane  uint64 `counter:"commands" label:"path=lane"`
	CommandsOwn   uint64 `counter:"commands" label:"path=own"`
	CommandsRule  uint64 `counter:"commands" label:"path=rule"`

	SentByRules  uint64 `counter:"sent_by_rules" help:"Commands that the features of rules have sent to Redis."`
	FillCommands uint64 `counter:"fill_commands" help:"Commands sent for the cache besides clients' own reads."`
	Barriers     uint64 `counter:"barriers" help:"Commands sent so that reads after a hand-over, or of several keys, could be answered from the cache."`
	HitReports   uint64 `counter:"hit_reports" help:"Commands that told Redis's eviction policy of hits."`
	PermitChecks uint64 `counter:"permit_checks" help:"Commands that asked whether a user may MGET any keys together."`

	Outages      uint64 `counter:"outages" help:"Times that a node's circuit breaker opened."`
	StaleReplies uint64 `counter:"outage_replies" label:"reply=stale" help:"Commands that the sidecar answered because Redis could not."`
	OutageErrors uint64 `counter:"outage_replies" label:"reply=error"`

	Redirects      uint64 `counter:"redirects" help:"MOVED, ASK and TRYAGAIN replies that were followed."`
	ReplicaReads   uint64 `counter:"replica_reads" help:"Reads sent to a replica."`
	RepeatedReads  uint64 `counter:"repeated_reads" help:"Reads sent again because their lane was lost or held up, or a hit before them was invalidated."`
	ScopeOverflows uint64 `counter:"scope_overflows" help:"Times that max-scopes left a client on its own connection."`
	LaneFailures   uint64 `counter:"lane_failures" help:"Lanes lost to an error or a timeout. Only clients with writes on the lane are disconnected."`
	ProtocolErrors uint64 `counter:"protocol_errors" help:"Clients disconnected for malformed or oversized input."`
	SlowClients    uint64 `counter:"slow_clients_disconnected" help:"Clients disconnected for exceeding client-buffer or total-buffer."`
}

type counters struct {
	accepted                                                  atomic.Uint64
	refusedMaxClients, refusedProtectedMode, refusedRedisDown atomic.Uint64
	cache, lane, own, rule                                    atomic.Uint64
	barriers, permitChecks                                    atomic.Uint64
	outages, staleReplies, outageErrors                       atomic.Uint64
	protocolErrors, slowClients                               atomic.Uint64
}

// tally counts a batch's commands by path, so that the shared counters are
// touched once for a batch.
type tally struct{ cache, lane, own, rule uint64 }

func (c *counters) add(t *tally) {
	if t.cache > 0 {
		c.cache.Add(t.cache)
	}
	if t.lane > 0 {
		c.lane.Add(t.lane)
	}
	if t.own > 0 {
		c.own.Add(t.own)
	}
	if t.rule > 0 {
		c.rule.Add(t.rule)
	}
	*t = tally{}
}

// Stats returns the current figures.
func (s *Server) Stats() Stats {
	c, b := &s.counts, s.backend
	stats := Stats{
		Scopes:               len(b.Scopes()),
		Dedicated:            b.Dedicated.Load(),
		Buffered:             s.budget.used.Load(),
		RepeatedReads:        b.RepeatedReads.Load(),
		Observing:            s.Observing(),
		ConnectionsAccepted:  c.accepted.Load(),
		RefusedMaxClients:    c.refusedMaxClients.Load(),
		RefusedProtectedMode: c.refusedProtectedMode.Load(),
		RefusedUpstreamDown:  c.refusedRedisDown.Load(),
		CommandsCache:        c.cache.Load(),
		CommandsLane:         c.lane.Load(),
		CommandsOwn:          c.own.Load(),
		CommandsRule:         c.rule.Load(),
		SentByRules:          b.RunnerCommands.Load(),
		FillCommands:         b.FillCommands.Load(),
		Barriers:             c.barriers.Load(),
		HitReports:           b.HitReports.Load(),
		PermitChecks:         c.permitChecks.Load(),
		Outages:              c.outages.Load(),
		StaleReplies:         c.staleReplies.Load(),
		OutageErrors:         c.outageErrors.Load(),
		Redirects:            b.Redirects.Load(),
		ReplicaReads:         b.ReplicaReads.Load(),
		ScopeOverflows:       b.ScopeOverflows.Load(),
		LaneFailures:         b.LaneFailures.Load(),
		ProtocolErrors:       c.protocolErrors.Load(),
		SlowClients:          c.slowClients.Load(),
	}
	s.eachClient(func(*client) { stats.Clients++ })
	b.EachNode(func(n *backend.NodeConns) { stats.Lanes += n.Lanes() })
	return stats
}

// FlushMatches brings the rules' match counts up to date. Each client keeps its
// own until it is asked, or ends.
func (s *Server) FlushMatches() {
	s.eachClient(func(c *client) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.matches.Flush()
	})
}

// Tracking reports whether any scope hears of changes from Redis, and if one
// that tried does not, why.
func (s *Server) Tracking() (on bool, problem string) {
	s.backend.EachNode(func(n *backend.NodeConns) {
		if t := n.Tracking(); t != nil && t.Untracked == nil {
			on = true
		}
		if err := n.TrackingProblem(); err != nil && !n.Node.Retired() {
			problem = max(problem, err.Error()) // any one, but always the same
		}
	})
	return on, problem
}
