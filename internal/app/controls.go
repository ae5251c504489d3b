package app

import (
	"context"
	"sync"
	"sync/atomic"

	"heatsink/internal/config/rules"
	"heatsink/internal/control/admin"
	"heatsink/internal/control/alerts"
	"heatsink/internal/control/events"
	"heatsink/internal/control/hotset"
	"heatsink/internal/control/insight"
	"heatsink/internal/control/items"
	"heatsink/internal/control/keeper"
	"heatsink/internal/control/mode"
	"heatsink/internal/control/prewarm"
	"heatsink/internal/control/traffic"
	"heatsink/internal/feature"
	"heatsink/internal/feature/mostread"
)

// controls is the part of an App that operators and the fleet steer it by.
type controls struct {
	events    events.Log
	member    *member
	items     *items.Replica
	hot       *hotset.Set
	mostRead  *mostread.Lists
	history   *insight.History
	traffic   *traffic.Log
	mode      *mode.Switch
	keeper    *keeper.Keeper // nil without a state directory
	prewarmer *prewarm.Runner
	alerts    *alerts.Watcher
	warmUps   []*warmUp

	changingRules sync.Mutex
	rulesDigest   atomic.Pointer[string]
}

// makeControls comes before the topology, which starts from what the keeper has read.
func (a *App) makeControls() {
	inForce := func() *rules.Set { return a.proxy.Rules() }
	a.items, a.mostRead = items.NewReplica(applier{a}), mostread.New(inForce)
	a.rulesDigest.Store(new(a.cfg.Rules.Digest()))
	a.hot = hotset.New(hotset.Config{Detector: a.detector, Hash: a.cache.Hash, Events: &a.events, Change: a.change})
	a.mode = mode.New(mode.Config{
		Flag: a.cfg.Observe, Items: a.items, Observing: func() bool { return a.proxy.Observing() }, Enforce: a.enforceMode,
		Events: &a.events, Log: a.log,
	})
	if a.history = insight.NewHistory(a.cfg.StateDir != ""); a.cfg.StateDir != "" {
		a.keeper = keeper.New(keeper.Config{
			Dir: a.cfg.StateDir, Fleet: a.cfg.Fleet.Name, Items: a.items, Hot: a.hot, Mode: a.mode, MostRead: a.mostRead,
			Traffic: a.history, Rules: inForce, Events: &a.events, Log: a.log,
		})
	}
}

// wireControls needs the proxy, and restores what the state directory holds.
func (a *App) wireControls() {
	a.prewarmer = prewarm.NewRunner(prewarm.Steps{Heat: a.hot.Heat, Missing: a.missing, Load: a.features.loader.LoadMissing, Fill: a.proxy.Warm})
	if a.member = a.newMember(); a.member.pusher != nil {
		a.BeforeReady("the fleet's hot set and settings", a.member.awaitJoined)
	}
	a.traffic = a.newTrafficLog()
	a.alerts = a.newAlerts()
	a.mode.Begin(a.member.pusher != nil)
	if a.keeper != nil {
		a.keeper.Restore()
	}
}

// runControls does the controls' own work, and returns once ctx has ended and
// the state is saved.
func (a *App) runControls(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { a.hot.Run(ctx) })
	for _, w := range a.warmUps {
		running.Go(func() { a.runWarmUp(ctx, w) })
	}
	// The last of the traffic must reach the state directory and the fleet.
	untilLogged, logged := context.WithCancel(context.WithoutCancel(ctx))
	running.Go(func() {
		defer logged()
		a.traffic.Run(ctx)
	})
	if a.keeper != nil {
		running.Go(func() { a.keeper.Run(untilLogged) })
	}
	if m := a.member; m.pusher != nil {
		running.Go(func() { m.pusher.Run(untilLogged) })
		if m.topology != nil {
			running.Go(func() { m.topology.Run(untilLogged) })
		}
	}
}

// Mode returns the mode in force.
func (a *App) Mode() admin.Mode { return admin.Mode(a.mode.InForce()) }

// SetMode is the operator's switch.
func (a *App) SetMode(ctx context.Context, mode admin.Mode) error {
	return a.mode.Choose(ctx, string(mode), a.change)
}

func (a *App) enforceMode(ctx context.Context, observe bool) {
	change := feature.ToActive
	if observe {
		change = feature.ToObserve
	}
	a.reloadFeatures(ctx, change, func() { a.proxy.SetObserve(observe) })
}
