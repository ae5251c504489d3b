package app

import (
	"context"
	"sync"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/control/alerts"
	"heatsink/internal/redis/dbkey"
)

// newAlerts needs the member.
func (a *App) newAlerts() *alerts.Watcher {
	cfg := alerts.Config{
		Threshold: a.cfg.Alerts.Threshold,
		Busy:      a.busyKeys,
		Codec:     func() rules.Codec { return a.proxy.Rules().Codec() },
		Sidecar:   a.member.id,
		Host:      a.member.host,
		FleetName: a.cfg.Fleet.Name,
		Webhook:   a.secrets.Webhook,
		StopTime:  a.cfg.DrainTimeout / 2,
		Events:    &a.events,
		Log:       a.log,
	}
	if a.member.pusher != nil {
		cfg.Fleet = a.member.pusher.NewLedger()
	}
	return alerts.New(cfg)
}

func (a *App) busyKeys(least int) (rates []alerts.Rate) {
	for _, r := range a.detector.Busy(least, clock.Now()) {
		rates = append(rates, alerts.Rate{Key: dbkey.Key{DB: r.DB, Name: r.Key}, PerSec: r.PerSec})
	}
	return rates
}

// startAlerts runs w until ctx ends. Its last messages go out while clients drain, and
// need the fleet, so the controls must run until wait has returned.
func startAlerts(ctx context.Context, w *alerts.Watcher) (wait func()) {
	var running sync.WaitGroup
	running.Go(func() { w.Run(ctx) })
	return running.Wait
}
