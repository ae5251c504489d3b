package app

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"heatsink/detector"
	"heatsink/internal/clock"
	"heatsink/internal/control/admin"
	"heatsink/internal/control/insight"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/topology"
)

// Keys returns the detector's keys and the busy ones that are too long for it, each with what is done for it.
func (a *App) Keys() []admin.KeyReport {
	snapshot := a.detector.Snapshot(clock.Now())
	reports := make([]admin.KeyReport, 0, len(snapshot))
	for _, k := range snapshot {
		reports = append(reports, a.treated(keyReport(k), k))
	}
	for _, long := range a.longKeys() {
		reports = append(reports, a.treated(long, detector.KeyStats{}))
	}
	return reports
}

func keyReport(k detector.KeyStats) admin.KeyReport {
	return admin.KeyReport{
		Key:          dbkey.Key{DB: k.DB, Name: k.Key},
		Hot:          k.Hot || k.Pinned || k.Pushed != detector.NotPushed,
		Pinned:       k.Pinned || k.Pushed == detector.Prewarmed,
		Fleet:        !k.Hot && k.Fleet,
		ReadsPerSec:  k.ReadsPerSec,
		WritesPerSec: k.WritesPerSec,
		BytesPerSec:  k.BytesPerSec,
		HitRatio:     k.HitRatio,
		Kept:         k.Kept,
	}
}

// treated adds where the key lives, and what this sidecar does for it, given its traffic here.
func (a *App) treated(report admin.KeyReport, here detector.KeyStats) admin.KeyReport {
	if insight.IsCut(report.Key) {
		report.Reason = fmt.Sprintf("its name is longer than %d bytes", detector.MaxKeyLen)
		return report
	}
	if here.Key, report.Node = report.Key.Name, a.nodeOf(report.Key.Name); report.Hot {
		t := a.proxy.Treatment(here)
		if report.Reason = t.Reason; t.Cached {
			report.Action = admin.ActionCached
		} else if t.Merged {
			report.Action = admin.ActionMerged
		}
		if split, whyNot := a.features.counters.Spreading(report.Key); split {
			report.Action = admin.ActionSplit
		} else if whyNot != "" {
			report.Reason = "not split: " + whyNot
		}
	}
	return report
}

func (a *App) nodeOf(key string) string {
	if m := a.topology.Map(); m != nil {
		if shard := m.Shard(topology.Slot([]byte(key))); shard != nil {
			return shard.Primary.Address
		}
	}
	return ""
}

// FleetKeys returns the fleet's hot and busiest keys with their summed traffic,
// and the keys that are hot by hand.
func (a *App) FleetKeys(ctx context.Context) ([]admin.KeyReport, error) {
	if a.member.pusher == nil {
		return nil, admin.ErrNoFleet
	}
	loads, err := a.member.pusher.Top(ctx)
	if err != nil {
		return nil, unanswered(err)
	}
	reports := map[dbkey.Key]admin.KeyReport{}
	for _, l := range loads {
		reads := max(l.Accesses-l.Writes, 0)
		reports[l.Key] = admin.KeyReport{
			Key: l.Key, Hot: l.Hot, Fleet: true,
			ReadsPerSec: reads, WritesPerSec: l.Writes, BytesPerSec: l.Bytes, HitRatio: min(l.Hits/reads, 1), Kept: min(l.Hits/l.Accesses, 1),
		}
	}
	f := lastSeconds(fleetLag)
	if err := a.Findings(ctx, admin.ScopeFleet, f); err != nil {
		return nil, err
	}
	for key, k := range f.Keys {
		if report, listed := reports[key]; listed {
			report.Kept = k.LatestKept()
			reports[key] = report
		} else if insight.IsCut(key) && k.Last.At >= f.Since {
			reports[key] = measuredKey(key, k, k.Last.Amount)
		}
	}
	hot := a.detector.HotSet(clock.Now())
	for _, k := range hot {
		if here := keyReport(k); here.Pinned {
			report := reports[here.Key]
			report.Key, report.Hot, report.Pinned = here.Key, true, true
			reports[here.Key] = report
		}
	}
	return a.allTreated(reports, hot), nil
}

func (a *App) allTreated(reports map[dbkey.Key]admin.KeyReport, hot []detector.KeyStats) []admin.KeyReport {
	here := make(map[dbkey.Key]detector.KeyStats, len(hot))
	for _, k := range hot {
		here[dbkey.Key{DB: k.DB, Name: k.Key}] = k
	}
	list := slices.Collect(maps.Values(reports))
	for i := range list {
		list[i] = a.treated(list[i], here[list[i].Key])
	}
	return list
}

// Pins returns the pins in force.
func (a *App) Pins() []admin.Pin {
	var pins []admin.Pin
	for _, p := range a.detector.Pins(clock.Now()) {
		pin := admin.Pin{Key: dbkey.Key{DB: p.DB, Name: p.Key}}
		if p.Remaining > 0 {
			pin.Expires = time.Now().Add(p.Remaining)
		}
		pins = append(pins, pin)
	}
	return pins
}

// Unpin ends a pin, and reports whether there was one.
func (a *App) Unpin(key dbkey.Key) (bool, error) { return a.hot.Unpin(key) }
