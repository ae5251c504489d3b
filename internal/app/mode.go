package app

import (
	"context"
	"math"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"heatsink/internal/control/admin"
	"heatsink/internal/control/events"
	"heatsink/internal/control/items"
	"heatsink/internal/feature"
)

// modeSwitch holds the three reasons to observe: an operator chose it, --observe
// has not been overruled, or the fleet's mode is not known yet.
type modeSwitch struct {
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

// Mode returns the mode in force.
func (a *App) Mode() admin.Mode {
	if a.proxy.Observing() {
		return admin.ModeObserve
	}
	return admin.ModeActive
}

// toldToObserve is false for a sidecar that observes only while it waits for its
// fleet. That one goes on loading keys: clients would take a missing key for a missing row.
func (a *App) toldToObserve() bool { return a.mode.chosen.Load() || a.mode.forced.Load() }

// observeOverruled reports whether the mode was chosen in spite of --observe.
func (a *App) observeOverruled() bool { return a.cfg.Observe && !a.mode.forced.Load() }

// SetMode is the operator's switch. It acts here first, so that an emergency does
// not wait for the fleet's Redis.
func (a *App) SetMode(ctx context.Context, mode admin.Mode) error {
	ctx = context.WithoutCancel(ctx)
	choose := func(d *items.Draft) error {
		d.SetMode(string(mode))
		return nil
	}
	if err := a.items.ChangeHere(ctx, items.Mode, choose); err != nil {
		return err
	}
	a.changeMode(ctx, func(m *modeSwitch) {
		m.forced.Store(false)
		m.waiting.Store(false)
	})
	return a.change(ctx, items.Mode, choose) // again, to outrank a choice that was not known here
}

// beginMode comes before the saved items are restored. The proxy starts in the mode of the flag.
func (a *App) beginMode() {
	a.mode.forced.Store(a.cfg.Observe)
	if a.cfg.Observe || a.member.pusher != nil {
		a.switchMode(context.Background(), true)
	}
	if a.mode.forcedUpTo = math.MaxInt64; a.member.pusher == nil {
		return
	}
	a.events.Note(events.Fleet, "observing until the fleet's mode is known")
	a.log.Info("observing until the fleet's mode is known; heatsink mode active ends the wait")
	a.mode.waiting.Store(true)
}

func (a *App) applyMode(ctx context.Context, set items.Set) {
	mode, revision := set.Mode()
	a.changeMode(ctx, func(m *modeSwitch) {
		if m.chosen.Store(mode == string(admin.ModeObserve)); revision > m.forcedUpTo {
			m.forced.Store(false)
		}
	})
}

// ModeRead implements pusher.Sidecar.
func (m *member) ModeRead(ctx context.Context, sure bool) {
	a := m.app
	_, revision := a.items.Set(items.Mode).Mode()
	a.changeMode(ctx, func(m *modeSwitch) {
		m.forcedUpTo = min(m.forcedUpTo, max(a.items.Now().UnixMicro(), revision))
		if sure {
			m.waiting.Store(false)
		}
	})
}

// changeMode is the one way by which a running sidecar's mode changes, whoever asks.
func (a *App) changeMode(ctx context.Context, change func(*modeSwitch)) {
	m := &a.mode
	m.mu.Lock()
	defer m.mu.Unlock()
	before := a.settledMode()
	change(m)
	if observe := a.toldToObserve() || m.waiting.Load(); observe != a.proxy.Observing() {
		a.switchMode(ctx, observe)
	}
	if mode := a.settledMode(); mode != before && mode != "" {
		a.events.Note(events.Mode, string(mode))
		a.log.Info("mode changed", zap.String("mode", string(mode)))
	}
}

// settledMode is the mode in force, or "" while that is only for the wait.
func (a *App) settledMode() admin.Mode {
	if a.mode.waiting.Load() {
		return ""
	}
	return a.Mode()
}

func (a *App) switchMode(ctx context.Context, observe bool) {
	change := feature.ToActive
	if observe {
		change = feature.ToObserve
	}
	a.reloadFeatures(ctx, change, func() { a.proxy.SetObserve(observe) })
}
