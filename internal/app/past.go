package app

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/control/admin"
	"heatsink/internal/control/insight"
	"heatsink/internal/redis/dbkey"
)

// PastKeys returns the keys that have been hot within a range, with their peak
// traffic. Of a key in both histories, the fleet's traffic is given.
func (a *App) PastKeys(ctx context.Context, scope admin.Scope, since, until time.Time) ([]admin.KeyReport, error) {
	reports, err := a.wereHot(ctx, scope, since)
	if err != nil {
		return nil, err
	}
	f := &insight.Findings{Since: since.Unix(), Until: until.Unix()}
	fleets := *f
	if err := a.Findings(ctx, scope, f); err != nil {
		return nil, err
	}
	if scope == "" && a.member.pusher != nil {
		if err := a.Findings(ctx, admin.ScopeFleet, &fleets); err != nil {
			return nil, err
		}
		f.Prefer(&fleets.Summary)
	}
	a.narrow(reports, f)
	hot := a.detector.HotSet(clock.Now())
	for _, k := range hot {
		if report, listed := reports[dbkey.Key{DB: k.DB, Name: k.Key}]; listed {
			report.Hot, report.HitRatio = true, k.HitRatio
			reports[report.Key] = report
		}
	}
	return a.allTreated(reports, hot), nil
}

// wereHot returns the keys that have been hot since a time, with the highest peak that each has ever had.
func (a *App) wereHot(ctx context.Context, scope admin.Scope, since time.Time) (map[dbkey.Key]admin.KeyReport, error) {
	now, fleet := time.Now(), a.member.pusher
	if scope == admin.ScopeFleet && fleet == nil {
		return nil, admin.ErrNoFleet
	}
	reports := map[dbkey.Key]admin.KeyReport{}
	if scope != admin.ScopeFleet {
		for _, r := range a.hot.Since(since) {
			reports[r.Key()] = admin.KeyReport{
				Key: r.Key(), Fleet: r.Fleet, Past: &admin.Past{First: r.First, Last: r.Last, PeakAt: r.PeakAt, Times: r.Times},
				ReadsPerSec: r.Peak.Reads, WritesPerSec: r.Peak.Writes, BytesPerSec: r.Peak.Bytes, Kept: r.Peak.Kept, KeptUnknown: r.PeakAt.IsZero(),
			}
		}
	}
	if scope == admin.ScopeLocal || fleet == nil {
		return reports, nil
	}
	records, err := fleet.History(ctx, now.Sub(since))
	for _, r := range records {
		own := reports[r.Key]
		reports[r.Key] = admin.KeyReport{
			Key: r.Key, Fleet: true, Past: join(admin.Past{First: now.Add(-r.First), Last: now.Add(-r.Last), Times: r.Times}, own.Past),
			ReadsPerSec: max(r.Accesses-r.Writes, 0), WritesPerSec: r.Writes, BytesPerSec: r.Bytes, KeptUnknown: true,
		}
	}
	return reports, unanswered(err)
}

func join(past admin.Past, other *admin.Past) *admin.Past {
	if other != nil {
		times := []time.Time{past.First, past.Last, other.First, other.Last}
		past.First, past.Last = slices.MinFunc(times, time.Time.Compare), slices.MaxFunc(times, time.Time.Compare)
		past.PeakAt, past.Times = other.PeakAt, max(past.Times, other.Times)
	}
	return &past
}

// narrow corrects reports by the traffic of a range, since a key's record spans all the times that it was hot.
func (a *App) narrow(reports map[dbkey.Key]admin.KeyReport, f *insight.Findings) {
	within := func(t time.Time) bool { return t.Unix() >= f.Since && t.Unix() <= f.Until }
	for key, r := range reports {
		if p := r.Past; p.First.Unix() > f.Until || f.Keys[key] == nil && p.Times > 1 && !within(p.First) && p.Last.Unix() > f.Until+1 {
			delete(reports, key)
		}
	}
	set := a.proxy.Rules()
	for key, k := range f.Keys {
		r, listed := reports[key]
		// A pin alone does not count. A burst can fall half into each of two seconds.
		wasHot := (k.Hot || insight.IsCut(key)) && k.First <= f.Until && k.Last.At >= f.Since &&
			2*k.Peak.Accesses >= set.For([]byte(key.Name)).HotRate()
		switch measured := measuredKey(key, k, k.Peak.Amount); {
		case !listed && wasHot: // its record was lost in a crash, or gave way to others
			r = measured
			r.Past = &admin.Past{First: insight.Time(k.First), Last: insight.Time(k.Last.At), PeakAt: insight.Time(k.Peak.At), Times: 1}
		case !listed:
			continue
		case !within(r.Past.PeakAt) && (!within(r.Past.First) || !within(r.Past.Last)), // its record's peak may be of another time
			k.Peak.Accesses > 2*(r.ReadsPerSec+r.WritesPerSec): // or have missed a short burst
			measured.Fleet, measured.Past = r.Fleet, r.Past
			r, measured.Past.PeakAt = measured, insight.Time(k.Peak.At)
		default:
			r.Kept, r.KeptUnknown, r.Past.PeakAt = measured.Kept, false, cmp.Or(r.Past.PeakAt, insight.Time(k.Peak.At))
		}
		reports[key] = r
	}
}

// RecentlyHot returns the keys that traffic has made hot within since, busiest
// first: here, before a restart with a state directory, and in the fleet. If the
// fleet cannot be read, it returns the others with the error.
func (a *App) RecentlyHot(ctx context.Context, since time.Duration) ([]dbkey.Key, error) {
	reports, err := a.wereHot(ctx, "", time.Now().Add(-since))
	ops := func(key dbkey.Key) float64 { return reports[key].ReadsPerSec + reports[key].WritesPerSec }
	return slices.SortedFunc(maps.Keys(reports), func(x, y dbkey.Key) int { return cmp.Compare(ops(y), ops(x)) }), err
}
