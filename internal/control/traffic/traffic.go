// Package traffic moves what the request path has recorded into the history, once a second,
// and adds it to the fleet's. Any goroutine may call anything.
package traffic

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/control/insight"
)

// Config is what a Log works with.
type Config struct {
	Recorder *insight.Recorder
	History  *insight.History
	// Totals returns the commands that clients have sent so far, and how many of those were kept off Redis.
	Totals func() (commands, kept float64)
	Fleet  Fleet // nil for a lone sidecar
}

// Log is the history of a sidecar's traffic.
type Log struct {
	cfg    Config
	longAt atomic.Int64 // the latest second in which a busy key was cut short

	mu             sync.Mutex
	commands, kept float64 // as of the last flush
	unshared       unshared
}

// New returns a Log that Run will start.
func New(cfg Config) *Log { return &Log{cfg: cfg, unshared: unshared{}} }

// Run returns once ctx has ended, and all that was recorded is in the history.
func (l *Log) Run(ctx context.Context) {
	var sharing sync.WaitGroup
	if l.cfg.Fleet != nil {
		sharing.Go(func() { l.share(ctx) })
	}
	for clock.Sleep(ctx, untilNext(1)) {
		l.flush()
	}
	sharing.Wait()
	if l.flush(); l.cfg.Fleet != nil {
		l.shareRest(ctx)
	}
}

// untilNext returns the time until the clock is at a multiple of so many seconds.
func untilNext(seconds int64) time.Duration {
	now := time.Now()
	return time.Unix(now.Unix()-now.Unix()%seconds+seconds, 0).Sub(now)
}

func (l *Log) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	commands, kept := l.cfg.Totals()
	second, s := l.cfg.Recorder.Take(time.Now().Unix(), commands-l.commands, kept-l.kept)
	l.commands, l.kept = commands, kept
	for key := range s.Keys {
		if insight.IsCut(key) {
			l.longAt.Store(second)
		}
	}
	if l.cfg.History.Add(second, s); l.cfg.Fleet != nil && !s.Empty() {
		l.unshared.add(second-second%l.cfg.Fleet.TrafficInterval(), s)
	}
}

// Read adds this sidecar's traffic to f, up to this moment.
func (l *Log) Read(f *insight.Findings) {
	l.flush()
	l.cfg.History.Read(f, time.Now().Unix())
	l.cfg.Recorder.Regroup(&f.Summary)
}

// HadLongKeys reports whether a key that is cut short was busy since a time. Unlike Read it costs nothing, and may be a second behind.
func (l *Log) HadLongKeys(since int64) bool { return l.longAt.Load() >= since }

// ReadFleet adds the fleet's.
func (l *Log) ReadFleet(ctx context.Context, f *insight.Findings) error {
	err := l.cfg.Fleet.ReadTraffic(ctx, f)
	l.cfg.Recorder.Regroup(&f.Summary)
	return err
}
