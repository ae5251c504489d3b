package app

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"heatsink/detector"
	"heatsink/internal/clock"
	"heatsink/internal/control/admin"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/topology"
)

// Keys returns the detector's keys, each with what is done for it.
func (a *App) Keys() []admin.KeyReport {
	var reports []admin.KeyReport
	for _, k := range a.detector.Snapshot(clock.Now()) {
		reports = append(reports, a.treated(keyReport(k)))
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
	}
}

// treated adds where the key lives, and what this sidecar does for it.
func (a *App) treated(report admin.KeyReport) admin.KeyReport {
	report.Node = a.nodeOf(report.Key.Name)
	if report.Hot {
		t := a.proxy.Treatment([]byte(report.Key.Name))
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
			ReadsPerSec: reads, WritesPerSec: l.Writes, BytesPerSec: l.Bytes, HitRatio: min(l.Hits/reads, 1),
		}
	}
	for _, k := range a.detector.HotSet(clock.Now()) {
		if here := keyReport(k); here.Pinned {
			report := reports[here.Key]
			report.Key, report.Hot, report.Pinned = here.Key, true, true
			reports[here.Key] = report
		}
	}
	return a.allTreated(reports), nil
}

func (a *App) allTreated(reports map[dbkey.Key]admin.KeyReport) []admin.KeyReport {
	list := slices.Collect(maps.Values(reports))
	for i := range list {
		list[i] = a.treated(list[i])
	}
	return list
}

// PastKeys returns the keys that have been hot within since, with their peak
// traffic. Of a key in both histories, the fleet's traffic is given.
func (a *App) PastKeys(ctx context.Context, scope admin.Scope, since time.Duration) ([]admin.KeyReport, error) {
	now, fleet := time.Now(), a.member.pusher
	if scope == admin.ScopeFleet && fleet == nil {
		return nil, admin.ErrNoFleet
	}
	reports := map[dbkey.Key]admin.KeyReport{}
	if scope != admin.ScopeFleet {
		for _, r := range a.hot.Since(now.Add(-since)) {
			reports[r.Key()] = admin.KeyReport{
				Key: r.Key(), Fleet: r.Fleet, Past: &admin.Past{First: r.First, Last: r.Last, Times: r.Times},
				ReadsPerSec: r.Peak.Reads, WritesPerSec: r.Peak.Writes, BytesPerSec: r.Peak.Bytes,
			}
		}
	}
	if scope != admin.ScopeLocal && fleet != nil {
		records, err := fleet.History(ctx, since)
		if err != nil {
			return nil, unanswered(err)
		}
		for _, r := range records {
			key := r.Key
			reports[key] = admin.KeyReport{
				Key: key, Fleet: true, Past: join(admin.Past{First: now.Add(-r.First), Last: now.Add(-r.Last), Times: r.Times}, reports[key].Past),
				ReadsPerSec: max(r.Accesses-r.Writes, 0), WritesPerSec: r.Writes, BytesPerSec: r.Bytes,
			}
		}
	}
	for _, k := range a.detector.HotSet(clock.Now()) {
		if report, listed := reports[dbkey.Key{DB: k.DB, Name: k.Key}]; listed {
			report.Hot, report.HitRatio = true, k.HitRatio
			reports[report.Key] = report
		}
	}
	return a.allTreated(reports), nil
}

func join(past admin.Past, other *admin.Past) *admin.Past {
	if other != nil {
		times := []time.Time{past.First, past.Last, other.First, other.Last}
		past.First, past.Last = slices.MinFunc(times, time.Time.Compare), slices.MaxFunc(times, time.Time.Compare)
		past.Times = max(past.Times, other.Times)
	}
	return &past
}

// RecentlyHot returns the keys that traffic has made hot within since, busiest
// first: here, before a restart with a state directory, and in the fleet. If the
// fleet cannot be read, it returns the others with the error.
func (a *App) RecentlyHot(ctx context.Context, since time.Duration) (keys []dbkey.Key, err error) {
	reports, err := a.PastKeys(ctx, "", since)
	if err != nil {
		reports, _ = a.PastKeys(ctx, admin.ScopeLocal, since) // which cannot fail
	}
	slices.SortFunc(reports, func(x, y admin.KeyReport) int {
		return cmp.Compare(y.ReadsPerSec+y.WritesPerSec, x.ReadsPerSec+x.WritesPerSec)
	})
	for _, r := range reports {
		keys = append(keys, r.Key)
	}
	return keys, err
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

// Pin makes a key hot by hand.
func (a *App) Pin(key dbkey.Key, ttl time.Duration) error { return a.hot.Pin(key, ttl) }

// Unpin ends a pin, and reports whether there was one.
func (a *App) Unpin(key dbkey.Key) (bool, error) { return a.hot.Unpin(key) }
