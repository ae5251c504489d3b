package app

import (
	"context"
	"time"

	"heatsink/internal/control/admin"
	"heatsink/internal/control/insight"
	"heatsink/internal/control/traffic"
	"heatsink/internal/redis/dbkey"
	"heatsink/proxy"
)

const (
	// present is how many seconds back the rates of a key that the detector lacks are taken from.
	present = 3
	// fleetLag is the same for the fleet, whose history comes later.
	fleetLag = 10
)

func (a *App) newTrafficLog() *traffic.Log {
	cfg := traffic.Config{Recorder: a.proxy.Insight(), History: a.history, Totals: func() (commands, kept float64) {
		s := admin.Stats{ProxyStats: a.proxy.Stats()}
		s.MergeSaved, s.MergeResent = a.topology.Totals()
		return float64(s.Commands()), s.CommandsKept()
	}}
	if a.member.pusher != nil {
		cfg.Fleet = a.member.pusher.TrafficHistory()
	}
	return traffic.New(cfg)
}

// Findings adds the traffic of its range to f: the fleet's, or else this sidecar's.
func (a *App) Findings(ctx context.Context, scope admin.Scope, f *insight.Findings) error {
	switch {
	case scope != admin.ScopeFleet:
		a.traffic.Read(f)
		return nil
	case a.member.pusher == nil:
		return admin.ErrNoFleet
	}
	return unanswered(a.traffic.ReadFleet(ctx, f))
}

func lastSeconds(n int64) *insight.Findings {
	now := time.Now().Unix()
	return &insight.Findings{Since: now - n, Until: now, Live: true}
}

// longKeys returns the busy keys whose names are too long for the detector.
func (a *App) longKeys() (reports []admin.KeyReport) {
	f := lastSeconds(present)
	a.traffic.Read(f)
	for key, k := range f.Keys {
		if insight.IsCut(key) {
			reports = append(reports, measuredKey(key, k, f.Rate(&k.Load)))
		}
	}
	return reports
}

func measuredKey(key dbkey.Key, k *insight.Key, rate insight.Amount) admin.KeyReport {
	return admin.KeyReport{Key: key, ReadsPerSec: rate.Accesses - rate.Writes, WritesPerSec: rate.Writes, BytesPerSec: rate.Bytes, Kept: k.Total.KeptShare()}
}

// unrelievedOps returns the most accesses a second that Redis gets for one key, of those that it gets most of.
func (a *App) unrelievedOps() (most float64) {
	f := lastSeconds(present)
	a.traffic.Read(f)
	for _, k := range f.Keys {
		if kept := k.Total.KeptShare(); kept < 0.5 {
			most = max(most, f.Rate(&k.Load).Accesses*(1-kept))
		}
	}
	return most
}

// Latencies returns how long commands have taken on each path.
func (a *App) Latencies() []proxy.Latency { return a.proxy.Latencies() }
