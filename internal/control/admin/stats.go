package admin

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"heatsink/internal/feature/load"
)

// Stats is a reading of every figure in /metrics and /api/v1/status. The signed
// fields are gauges and the unsigned ones count from the start; figures says
// what each means.
type Stats struct {
	Clients, Scopes, Lanes   int
	HotKeys, PinnedKeys      int
	CacheBytes, CacheEntries int
	UpstreamUp, Observing    bool

	Loads load.Stats

	ConnectionsAccepted  uint64
	RefusedMaxClients    uint64
	RefusedProtectedMode uint64
	RefusedUpstreamDown  uint64

	// Each client command is in exactly one of these. CommandsLane counts
	// them before merging, so it includes MergeSaved.
	CommandsCache, CommandsLane, CommandsOwn, CommandsRule uint64
	SentByRules                                            uint64

	MergeSaved, MergeResent             uint64
	Fills, FillsDropped                 uint64
	Barriers, HitReports, PermitChecks  uint64
	Invalidations, CacheEvictions       uint64
	Promotions, DetectorOverflows       uint64
	ScopeOverflows, LaneFailures        uint64
	Redirects, ReplicaReads             uint64
	Outages, StaleReplies, OutageErrors uint64
	ProtocolErrors, SlowClients         uint64
	ReloadsOK, ReloadsFailed            uint64
	StateErrors                         uint64

	FleetUp                                   bool
	FleetPeers                                int
	FleetReports, FleetKeysReported           uint64
	FleetErrors, FleetMalformed, FleetRepairs uint64

	Counters  CounterStats
	Stampedes StampedeStats
	Persist   PersistStats
}

// CounterStats is the figures of split and stock rules.
type CounterStats struct {
	Keys                    int
	Increments              uint64
	TakesSold, TakesRefused uint64
	Folds, Strays           uint64
	Dropped                 uint64
	GivenUp, Corrected      uint64
}

// CommandsAdded returns the commands that the sidecar itself has given Redis: a
// read between two PTTLs for each fill, barriers, reports of hits, checks for MGET, each
// sum that was refused, and the work of rules.
func (s Stats) CommandsAdded() uint64 {
	return 3*s.Fills + s.Barriers + s.HitReports + s.PermitChecks + s.MergeResent + s.SentByRules
}

// KeptOffRedis returns the share of client commands that were answered from the
// cache or by a rule, or merged into another, less those added, from 0 to 1.
func (s Stats) KeptOffRedis() float64 {
	all := s.CommandsCache + s.CommandsLane + s.CommandsOwn + s.CommandsRule
	if all == 0 {
		return 0
	}
	kept := float64(s.CommandsCache+s.CommandsRule+s.MergeSaved) - float64(s.CommandsAdded())
	return min(max(0, kept/float64(all)), 1) // the counters are not read at one instant
}

// figures names and describes the fields, for both the metrics and the status.
func (s Stats) figures() []figure {
	return slices.Concat([]figure{
		gauge("clients", s.Clients, "Clients connected."),
		gauge("scopes", s.Scopes, "Combinations of credentials, database and protocol in use."),
		gauge("lanes", s.Lanes, "Shared connections open to Redis."),
		gauge("hot_keys", s.HotKeys, "Keys that are hot."),
		gauge("pinned_keys", s.PinnedKeys, "Keys that are pinned."),
		gauge("cache_bytes", s.CacheBytes, "Size of the cached replies."),
		gauge("cache_entries", s.CacheEntries, "Replies in the cache."),
		gauge("upstream_up", oneIf(s.UpstreamUp), "1 if Redis is reachable, else 0."),
		gauge("observing", oneIf(s.Observing), "1 in observe mode, else 0."),

		counter("connections_accepted", s.ConnectionsAccepted, "Client connections accepted."),
		counterBy("connections_refused", "reason", "Client connections refused.",
			sample{"max_clients", s.RefusedMaxClients},
			sample{"protected_mode", s.RefusedProtectedMode},
			sample{"upstream_down", s.RefusedUpstreamDown}),
		counterBy("commands", "path", "Client commands, by the path they took.",
			sample{"cache", s.CommandsCache},
			sample{"lane", s.CommandsLane},
			sample{"own", s.CommandsOwn},
			sample{"rule", s.CommandsRule}),
		counter("sent_by_rules", s.SentByRules, "Commands that the features of rules have sent to Redis."),
		counter("merge_saved_commands", s.MergeSaved, "Lane commands that merging kept from Redis."),
		counter("merge_resent_sums", s.MergeResent, "Summed increments that Redis refused, whose parts were then sent singly."),
		counter("fills", s.Fills, "Reads sent to Redis to fill the cache."),
		counter("fills_dropped", s.FillsDropped, "Fills dropped at a limit."),
		counter("barriers", s.Barriers, "Commands sent so that reads after a hand-over could be answered from the cache."),
		counter("hit_reports", s.HitReports, "Commands that told Redis's eviction policy of hits."),
		counter("permit_checks", s.PermitChecks, "Commands that asked whether a user may MGET any keys together."),
		counter("invalidations", s.Invalidations, "Times that a key's cached replies were invalidated."),
		counter("cache_evictions", s.CacheEvictions, "Replies evicted to keep the cache within its size."),
		counter("promotions", s.Promotions, "Times that a key turned hot."),
		counter("detector_overflows", s.DetectorOverflows, "Times that the detector had no room for a key."),
		counter("scope_overflows", s.ScopeOverflows, "Times that max-scopes left a client on its own connection."),
		counter("lane_failures", s.LaneFailures, "Lanes lost to an error or a timeout."),
		counter("redirects", s.Redirects, "MOVED, ASK and TRYAGAIN replies that were followed."),
		counter("replica_reads", s.ReplicaReads, "Reads sent to a replica."),
		counter("outages", s.Outages, "Times that a node's circuit breaker opened."),
		counterBy("outage_replies", "reply", "Commands that the sidecar answered because Redis could not.",
			sample{"stale", s.StaleReplies},
			sample{"error", s.OutageErrors}),
		counter("protocol_errors", s.ProtocolErrors, "Clients disconnected for malformed or oversized input."),
		counter("slow_clients_disconnected", s.SlowClients, "Clients disconnected for leaving more than client-buffer unread."),
		counterBy("rule_reloads", "result", "Reloads of the rules.",
			sample{"ok", s.ReloadsOK},
			sample{"failed", s.ReloadsFailed}),
		counter("state_errors", s.StateErrors, "State files that could not be read or written."),

		gauge("fleet_up", oneIf(s.FleetUp), "1 if the sidecar is in touch with its fleet, else 0."),
		gauge("fleet_peers", s.FleetPeers, "Sidecars in the fleet, this one included."),
		counter("fleet_reports", s.FleetReports, "Reports of counts sent to the fleet."),
		counter("fleet_keys_reported", s.FleetKeysReported, "Keys in those reports."),
		counter("fleet_errors", s.FleetErrors, "Calls to the fleet's Redis that failed."),
		counter("fleet_malformed", s.FleetMalformed, "Messages and stored items of the fleet that were dropped as malformed."),
		counter("fleet_repairs", s.FleetRepairs, "Times that the fleet's hot set was read again, or a setting put back."),

		gauge("split_keys", s.Counters.Keys, "Counters and stocks that this sidecar spreads over sub-keys."),
		counter("split_increments", s.Counters.Increments, "Increments that went to a sub-key."),
		counterBy("takes", "result", "Takes from a stock.",
			sample{"sold", s.Counters.TakesSold},
			sample{"refused", s.Counters.TakesRefused}),
		counter("stock_units_given_up", s.Counters.GivenUp, "Units that were taken off a stock unsold, so that none is sold twice."),
		counter("stock_units_corrected", s.Counters.Corrected, "Units that were taken off a stock again after Redis lost its latest sales."),
		counter("folds", s.Counters.Folds, "Times that sub-keys were folded into their key."),
		counter("stray_keys_folded", s.Counters.Strays, "Split keys made whole after their sidecars had gone."),
		counter("split_sums_dropped", s.Counters.Dropped, "Sums that a key could not take, having been overwritten directly in Redis."),
	}, s.Stampedes.figures(), loadFigures(s.Loads), s.Persist.figures())
}

func oneIf(b bool) int {
	if b {
		return 1
	}
	return 0
}

// figure is one metric, with a sample for each value of its label.
type figure struct {
	name, help string
	kind       prometheus.ValueType
	label      string // "" for a single sample with no label
	samples    []sample
}

type sample struct {
	label string
	value uint64
}

func gauge(name string, value int, help string) figure {
	return figure{name, help, prometheus.GaugeValue, "", []sample{{value: uint64(max(value, 0))}}}
}

func counter(name string, value uint64, help string) figure {
	return counterBy(name, "", help, sample{value: value})
}

func counterBy(name, label, help string, samples ...sample) figure {
	return figure{name, help, prometheus.CounterValue, label, samples}
}

func (f figure) metricName() string {
	if f.kind == prometheus.CounterValue {
		return "heatsink_" + f.name + "_total"
	}
	return "heatsink_" + f.name
}

func (f figure) statusName(s sample) string {
	if f.label == "" {
		return f.name
	}
	return f.name + "_" + s.label
}
