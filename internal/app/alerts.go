package app

import (
	"context"
	"sync"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/control/alerts"
	"heatsink/internal/control/insight"
	"heatsink/internal/redis/dbkey"
)

// newAlerts needs the member.
func (a *App) newAlerts() *alerts.Watcher {
	cfg := alerts.Config{
		Threshold: a.cfg.Alerts.Threshold,
		Busy:      a.busyKeys,
		Details:   a.details,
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
	if a.traffic.HadLongKeys(time.Now().Unix() - present) {
		for _, k := range a.longKeys() {
			if perSec := int(k.ReadsPerSec + k.WritesPerSec); perSec >= least {
				rates = append(rates, alerts.Rate{Key: k.Key, PerSec: perSec})
			}
		}
	}
	return rates
}

// details tells of a key's traffic at this sidecar in the last minute.
func (a *App) details(key dbkey.Key) (d alerts.Details) {
	f := lastSeconds(insight.Recent().Keep)
	f.Focus, f.NoKeys = &key, true
	a.traffic.Read(f)
	k := f.Report(&f.Focused().Usage)
	if len(k.Commands) > 0 {
		d.Command, d.KeptOffRedis = &alerts.Command{Name: k.Commands[0].Name, Share: k.Commands[0].Share}, &k.KeptOffRedis
	}
	if len(k.Clients) > 0 {
		c := k.Clients[0]
		d.Client = &alerts.Client{Name: c.Name, Address: c.Address, User: c.User, Share: c.Share}
	}
	return d
}

// startAlerts runs w until ctx ends. Its last messages go out while clients drain, and
// need the fleet, so the controls must run until wait has returned.
func startAlerts(ctx context.Context, w *alerts.Watcher) (wait func()) {
	var running sync.WaitGroup
	running.Go(func() { w.Run(ctx) })
	return running.Wait
}
