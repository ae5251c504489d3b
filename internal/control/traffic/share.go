package traffic

import (
	"context"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/control/insight"
)

const (
	// maxUnshared bounds the summaries that wait for the fleet's Redis. After a failure there is
	// one for each minute. At the limit the oldest goes.
	maxUnshared = 30
	// unsharedSize is what each is trimmed to, which is more than the fleet keeps.
	unsharedSize = 64
	// partingTime is how long a stop waits for the fleet to take the rest.
	partingTime = 250 * time.Millisecond
)

// Fleet has the sum of all sidecars' histories.
type Fleet interface {
	// TrafficInterval returns how many seconds of traffic are added at a time. All sidecars agree on it.
	TrafficInterval() int64
	// AddTraffic adds the traffic of an interval, and reports whether that may have been done.
	AddTraffic(ctx context.Context, start int64, s *insight.Summary) bool
	ReadTraffic(ctx context.Context, f *insight.Findings) error
}

// unshared is traffic that the fleet has not had, by the start of its interval.
type unshared map[int64]*insight.Summary

func (u unshared) add(start int64, s *insight.Summary) {
	if u[start] == nil {
		u[start] = new(insight.Summary)
	}
	u[start].Add(s)
	u[start].Bound(unsharedSize)
	if len(u) > maxUnshared {
		delete(u, slices.Min(slices.Collect(maps.Keys(u))))
	}
}

// share adds each interval soon after its end, at a random moment, so that sidecars seldom meet.
func (l *Log) share(ctx context.Context) {
	for {
		interval := l.cfg.Fleet.TrafficInterval()
		if !clock.Sleep(ctx, untilNext(interval)+rand.N(time.Duration(interval)*time.Second/2)) {
			return
		}
		l.flush()
		l.shareUpTo(ctx, time.Now().Unix()-interval)
	}
}

func (l *Log) shareRest(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), partingTime)
	defer cancel()
	l.shareUpTo(ctx, math.MaxInt64)
}

// shareUpTo adds the intervals that start by then, and stops at a failure.
func (l *Log) shareUpTo(ctx context.Context, latest int64) {
	l.mu.Lock()
	due := maps.Clone(l.unshared)
	maps.DeleteFunc(due, func(start int64, _ *insight.Summary) bool { return start > latest })
	maps.DeleteFunc(l.unshared, func(start int64, _ *insight.Summary) bool { return start <= latest })
	l.mu.Unlock()

	working := true
	for _, start := range slices.Sorted(maps.Keys(due)) {
		if working = working && l.cfg.Fleet.AddTraffic(ctx, start, due[start]); !working {
			l.mu.Lock()
			l.unshared.add(insight.Tiers()[0].PeriodAt(start).Start, due[start])
			l.mu.Unlock()
		}
	}
}
