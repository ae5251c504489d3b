package app

import (
	"cmp"
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/feature"
	"heatsink/internal/feature/change"
	"heatsink/internal/feature/counter"
	"heatsink/internal/feature/gate"
	"heatsink/internal/feature/load"
	"heatsink/internal/feature/mostread"
	"heatsink/internal/feature/persist"
	"heatsink/internal/feature/stampede"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
	"heatsink/internal/redis/upstream"
)

// foldTime is how long a reload or a change of mode waits for split keys to be folded.
const foldTime = 5 * time.Second

// features are the parts that rules switch on.
type features struct {
	refresher *stampede.Refresher
	recorder  *change.Recorder
	persister *persist.Persister
	loader    *load.Loader
	mostRead  *mostread.Lists
	counters  *counter.Counters
	running   sync.WaitGroup

	resumeSplitting func() // nil unless in observe mode; the modeSwitch's mutex guards it
}

// makeFeatures returns them in the order in which they see a command. The loader and
// the counters take writes over, so those that must see every write come before them,
// and a key is loaded before it is counted. They record what they take, and the recorder gets the rest.
func (a *App) makeFeatures() []feature.Feature {
	f := &a.features
	f.refresher = stampede.New(stampede.Config{
		Own: a.ownRunner, Rules: func() *rules.Set { return a.proxy.Rules() },
		Hot:       func(db int, key []byte) bool { return a.detector.Hot(a.cache.Hash(key), db, clock.Now()) },
		Observing: func() bool { return a.proxy.Observing() }, Events: &a.events, Log: a.log,
	})
	f.recorder = change.NewRecorder(change.Config{Own: a.ownRunner, Topology: a.topology, Events: &a.events, Log: a.log})
	f.counters = counter.New(counter.Config{
		Own: a.ownRunner, Rules: func() *rules.Set { return a.proxy.Rules() }, Recorder: f.recorder,
		Topology: a.topology, Events: &a.events, Log: a.log, MergeWait: a.cfg.MergeWait,
		Load: func(k dbkey.Key, p *rules.Policy, client script.Runner) (bool, []byte) {
			return f.loader.Load(k, p, client)
		},
		Changed: func(k dbkey.Key, p *rules.Policy) { f.persister.Note(k, p) },
	})
	f.loader = a.newLoader()
	if a.cfg.Observe {
		f.resumeSplitting = a.foldAll(context.Background())
	}
	f.persister = persist.New(persist.Config{
		Own: a.ownRunner, Rules: func() *rules.Set { return a.proxy.Rules() }, Fold: f.counters.Fold,
		Origins: &a.origins, Topology: a.topology, Events: &a.events, Log: a.log, StopTime: a.cfg.DrainTimeout,
	})
	return []feature.Feature{
		gate.Gate{}, f.counters.SoldOut(), f.refresher.Limiter(), f.mostRead, f.persister, f.refresher,
		f.counters.Front(), f.loader, f.counters, f.recorder,
	}
}

// ownRunner runs commands with the sidecar's credentials, as they are now.
func (a *App) ownRunner(db int) script.Runner {
	scope := upstream.Scope{DB: db}
	if user, password := a.secrets.Upstream(); user != "" || password != "" {
		scope.LoggedIn, scope.User, scope.Password = true, cmp.Or(user, "default"), password
	}
	return a.proxy.Runner(scope)
}

// startFeatures runs their background work until ctx ends.
func (a *App) startFeatures(ctx context.Context) {
	f := &a.features
	f.running.Go(func() { f.refresher.Run(ctx) })
	f.running.Go(func() { f.counters.Run(ctx) })
	f.running.Go(func() { f.loader.Run(ctx) })
	f.running.Go(func() { f.persister.Run(ctx) })
	f.running.Go(func() {
		<-ctx.Done()
		a.foldAll(context.WithoutCancel(ctx))
	})
}

// awaitFeatures is called after the last client. The drain timeout bounds it.
func (a *App) awaitFeatures() {
	a.features.running.Wait()
	a.features.refresher.Wait()
	a.features.counters.Wait()
	a.features.loader.Wait()
	a.features.recorder.Wait()
	a.features.persister.Finish()
}

// foldAll makes split keys whole, and keeps them so until resume.
func (a *App) foldAll(ctx context.Context) (resume func()) {
	ctx, cancel := context.WithTimeout(ctx, foldTime)
	defer cancel()
	resume, err := a.features.counters.Pause(ctx)
	if err != nil {
		a.log.Warn("not every split key could be folded; a sidecar does the rest when it can", zap.Error(err))
	}
	return resume
}

// switchFeatures comes before a change of mode.
func (a *App) switchFeatures(ctx context.Context, observe bool) {
	if f := &a.features; observe {
		f.resumeSplitting = a.foldAll(ctx)
	} else {
		f.resumeSplitting()
		f.resumeSplitting = nil
	}
}
