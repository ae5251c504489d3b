package app

import (
	"context"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/config/rules"
	"heatsink/internal/control/admin"
	"heatsink/internal/control/events"
	"heatsink/internal/feature"
	"heatsink/internal/feature/change"
	"heatsink/internal/feature/load"
	"heatsink/internal/redis/dbkey"
)

const (
	originEvent events.Kind = "origin"

	// lately is how long a key that has been hot is still worth prewarming.
	lately = 24 * time.Hour
)

// openOrigins makes no connection, so an origin that is down does not stop the start.
func (a *App) openOrigins() error {
	a.origins.Changed = func(name string, up bool) {
		if up {
			a.log.Info("an origin answers again", zap.String("origin", name))
			a.events.Note(originEvent, name+" is up")
		} else {
			a.log.Warn("an origin keeps failing, and is now tried once a second", zap.String("origin", name))
			a.events.Note(originEvent, name+" is down")
		}
	}
	return a.origins.Update(a.cfg.Origins)
}

func (a *App) newLoader(env feature.Env, recorder *change.Recorder) *load.Loader {
	env.Observing = a.mode.ToldToObserve
	loader := load.New(load.Config{
		Env: env, Origins: &a.origins, Recorder: recorder, Spread: a.features.counters.MayBeSpread,
		Hot: a.hot.Keys, Recent: a.hotLately, Top: a.mostReadOf, Lacks: a.mostRead.Forget, DB: a.cfg.Upstream.DB,
		DrainTimeout: a.cfg.DrainTimeout / 2, // loads are for clients, and end with their share of a stop
	})
	if a.cfg.Rules.Any(func(p *rules.Policy) bool { return p.Known != nil || p.Prewarm != nil }) {
		a.BeforeReady("the rules' known ids and prewarms", loader.AwaitWarm)
	}
	return loader
}

// hotLately starts with the keys that are hot now, which the history lacks if that
// is on an operator's word.
func (a *App) hotLately(ctx context.Context) []dbkey.Key {
	recent, _ := a.RecentlyHot(ctx, lately) // if the fleet cannot be read, this sidecar's own will do
	return append(a.hot.Keys(), recent...)
}

func (a *App) mostReadOf(p *rules.Policy) []dbkey.Key {
	var keys []dbkey.Key
	for _, item := range a.mostRead.Of(p) {
		keys = append(keys, dbkey.Key{DB: item.Group, Name: item.Name})
	}
	return keys
}

// Origins returns the state of the origins, and of the jobs that rules run on them.
func (a *App) Origins() admin.Origins {
	return admin.Origins{Origins: a.origins.Stats(), Filters: a.features.loader.Filters(), Prewarms: a.features.loader.Prewarms()}
}

// PrewarmAgain has the rules' prewarms done once more.
func (a *App) PrewarmAgain(ctx context.Context) error { return a.features.loader.PrewarmAgain(ctx) }
