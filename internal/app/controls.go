package app

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"heatsink/detector"
	"heatsink/internal/clock"
	"heatsink/internal/control/events"
	"heatsink/internal/control/history"
	"heatsink/internal/control/items"
	"heatsink/internal/control/prewarm"
	"heatsink/internal/redis/dbkey"
)

// controls is the part of an App that operators and the fleet steer it by.
type controls struct {
	events    events.Log
	member    *member
	items     *items.Replica
	watcher   *watcher
	keeper    *keeper // nil without a state directory
	prewarmer *prewarm.Runner
	warmUps   []*warmUp

	pins, prewarmed heldKeys

	mode          modeSwitch
	changingRules sync.Mutex

	rulesDigest atomic.Pointer[string]
	stateErrors atomic.Uint64
}

// wireControls needs the proxy, and restores what the state directory holds.
func (a *App) wireControls() {
	a.items = items.NewReplica(applier{a})
	a.rulesDigest.Store(new(a.cfg.Rules.Digest()))
	a.watcher = &watcher{app: a, history: history.New(nil)}
	a.prewarmer = prewarm.NewRunner(a.prewarmSteps())
	a.pins = heldKeys{hold: a.holdPin, release: a.releasePin}
	hold := func(key dbkey.Key, ttl time.Duration) { a.push(key, detector.Prewarmed, ttl, clock.Now()) }
	a.prewarmed = heldKeys{hold: hold, release: func(key dbkey.Key) { hold(key, 0) }}

	if a.member = a.newMember(); a.member.pusher != nil {
		a.BeforeReady("the fleet's hot set and settings", a.member.awaitJoined)
	}
	a.beginMode()
	if a.keeper != nil {
		a.keeper.restore()
	}
}

// runControls does the controls' own work, and returns once ctx has ended and
// the state is saved.
func (a *App) runControls(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { a.watcher.run(ctx) })
	for _, w := range a.warmUps {
		running.Go(func() { a.runWarmUp(ctx, w) })
	}
	if a.keeper != nil {
		running.Go(func() { a.keeper.run(ctx) })
	}
	if m := a.member; m.pusher != nil {
		running.Go(func() { m.pusher.Run(ctx) })
		if m.topology != nil {
			running.Go(func() { m.topology.Run(ctx) })
		}
	}
}
