// Package mode decides whether the sidecar observes or is active. Any goroutine may call anything.
package mode

import (
	"context"
	"math"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"heatsink/internal/control/events"
	"heatsink/internal/control/items"
)

// The modes, as items and the API spell them.
const (
	Observe = "observe"
	Active  = "active"
)

// Config is what a Switch works with.
type Config struct {
	Flag      bool // --observe, in whose mode the proxy starts
	Items     *items.Replica
	Observing func() bool                             // the mode in force
	Enforce   func(ctx context.Context, observe bool) // changes that; its calls do not overlap
	Events    *events.Log
	Log       *zap.Logger
}

// Switch holds the three reasons to observe: an operator chose it, --observe
// has not been overruled, or the fleet's mode is not known yet.
type Switch struct {
	cfg Config

	// mu makes changes come one at a time, and is held while split keys are folded.
	// The atomics are stored under it.
	mu      sync.Mutex
	chosen  atomic.Bool // observe is what an operator last chose
	forced  atomic.Bool // by --observe
	waiting atomic.Bool // for the fleet's mode
	// forcedUpTo is the revision above which a choice in the fleet overrules
	// --observe. It is unreachable until the sidecar has joined.
	forcedUpTo int64
}

// New returns a Switch. Begin must follow.
func New(cfg Config) *Switch {
	s := &Switch{cfg: cfg, forcedUpTo: math.MaxInt64}
	s.forced.Store(cfg.Flag)
	return s
}

// Begin comes before the saved items are restored.
func (s *Switch) Begin(inFleet bool) {
	if s.waiting.Store(inFleet); inFleet {
		s.cfg.Events.Note(events.Fleet, "observing until the fleet's mode is known")
		s.cfg.Log.Info("observing until the fleet's mode is known; heatsink mode active ends the wait")
	}
	if s.cfg.Flag || inFleet {
		s.cfg.Enforce(context.Background(), true)
	}
}

// InForce returns the mode.
func (s *Switch) InForce() string {
	if s.cfg.Observing() {
		return Observe
	}
	return Active
}

// Waiting reports whether the fleet's mode is not known yet.
func (s *Switch) Waiting() bool { return s.waiting.Load() }

// Overrule ends the effect of --observe.
func (s *Switch) Overrule(ctx context.Context) { s.change(ctx, func() { s.forced.Store(false) }) }

// Choose is the operator's switch. It acts here before share tells the fleet, so that
// an emergency does not wait for the fleet's Redis.
func (s *Switch) Choose(ctx context.Context, mode string, share func(context.Context, items.Kind, items.Edit) error) error {
	ctx = context.WithoutCancel(ctx)
	choose := func(d *items.Draft) error {
		d.SetMode(mode)
		return nil
	}
	if err := s.cfg.Items.ChangeHere(ctx, items.Mode, choose); err != nil {
		return err
	}
	s.change(ctx, func() {
		s.forced.Store(false)
		s.waiting.Store(false)
	})
	return share(ctx, items.Mode, choose) // again, to outrank a choice that was not known here
}

// ToldToObserve is false for a sidecar that observes only while it waits for its
// fleet. That one goes on loading keys: clients would take a missing key for a missing row.
func (s *Switch) ToldToObserve() bool { return s.chosen.Load() || s.forced.Load() }

// Overruled reports whether the mode was chosen in spite of --observe.
func (s *Switch) Overruled() bool { return s.cfg.Flag && !s.forced.Load() }

// Apply takes the mode that operators have chosen.
func (s *Switch) Apply(ctx context.Context, set items.Set) {
	mode, revision := set.Mode()
	s.change(ctx, func() {
		if s.chosen.Store(mode == Observe); revision > s.forcedUpTo {
			s.forced.Store(false)
		}
	})
}

// FleetRead says that the fleet's mode, if it has one, has been applied. Unless it is sure,
// another call follows.
func (s *Switch) FleetRead(ctx context.Context, sure bool) {
	_, revision := s.cfg.Items.Set(items.Mode).Mode()
	s.change(ctx, func() {
		s.forcedUpTo = min(s.forcedUpTo, max(s.cfg.Items.Now().UnixMicro(), revision))
		if sure {
			s.waiting.Store(false)
		}
	})
}

// change is the one way by which a running sidecar's mode changes, whoever asks.
func (s *Switch) change(ctx context.Context, change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.settledMode()
	change()
	if observe := s.ToldToObserve() || s.waiting.Load(); observe != s.cfg.Observing() {
		s.cfg.Enforce(ctx, observe)
	}
	if mode := s.settledMode(); mode != before && mode != "" {
		s.cfg.Events.Note(events.Mode, mode)
		s.cfg.Log.Info("mode changed", zap.String("mode", mode))
	}
}

// settledMode is the mode in force, or "" while that is only for the wait.
func (s *Switch) settledMode() string {
	if s.waiting.Load() {
		return ""
	}
	return s.InForce()
}
