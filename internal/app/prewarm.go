package app

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"heatsink/detector"
	"heatsink/internal/clock"
	"heatsink/internal/control/held"
	"heatsink/internal/control/items"
	"heatsink/internal/control/prewarm"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/direct"
	"heatsink/internal/redis/resp"
)

// prewarmTime bounds one request's job, so that its response is still in time.
const prewarmTime = 25 * time.Second

func (a *App) prewarmSteps() prewarm.Steps {
	return prewarm.Steps{Heat: a.heat, Missing: a.missing, Load: a.features.loader.LoadMissing, Fill: a.proxy.Warm}
}

// Prewarm makes keys hot ahead of their traffic.
func (a *App) Prewarm(ctx context.Context, job prewarm.Job) (prewarm.Progress, error) {
	ctx, cancel := context.WithTimeout(ctx, prewarmTime)
	defer cancel()
	return a.prewarmer.Run(ctx, job)
}

// Prewarmed returns the latest job's progress, and how many keys are held hot.
func (a *App) Prewarmed() (latest prewarm.Progress, keys int) {
	return a.prewarmer.Progress(), len(a.items.Set(items.Prewarm).Keys(a.items.Now()))
}

// EndPrewarm lets go of every prewarmed key.
func (a *App) EndPrewarm(ctx context.Context) (released int, err error) {
	err = a.change(ctx, items.Prewarm, func(d *items.Draft) error {
		keys := d.Keys()
		for key := range keys {
			d.Release(key)
		}
		released = len(keys)
		return nil
	})
	return released, err
}

func (a *App) heat(ctx context.Context, job prewarm.Job) (hot map[string]bool, err error) {
	err = a.change(ctx, items.Prewarm, func(d *items.Draft) error {
		hot = map[string]bool{}
		keys := d.Keys()
		for _, name := range job.Keys {
			key := dbkey.Key{DB: job.DB, Name: name}
			if _, again := keys[key]; again || held.Valid(key) && len(keys) < detector.MaxPushed {
				d.Hold(key, job.TTL)
				keys[key], hot[name] = time.Time{}, true
			}
		}
		return nil
	})
	return hot, err
}

// missing asks with the sidecar's own credentials, for an operator who holds the
// admin port. No client gains anything by it.
func (a *App) missing(ctx context.Context, db int, keys []string) (missing []string, err error) {
	client := direct.New(direct.Config{Topology: a.topology, Credentials: a.secrets.Upstream, DB: db, Timeout: a.ownTimeout()})
	defer client.Close()
	commands := make([][]string, len(keys))
	for i, key := range keys {
		commands[i] = []string{"EXISTS", key}
	}
	replies, err := client.Runner(ctx).Do(commands...)
	if err != nil {
		return nil, err
	}
	for i, reply := range replies {
		switch n, ok := resp.Integer(reply); {
		case !ok:
			return nil, errors.New(strings.Trim(string(reply), "-\r\n"))
		case n == 0:
			missing = append(missing, keys[i])
		}
	}
	return missing, nil
}

// warmKeys returns what a new scope is filled with, busiest first: the keys that
// are hot on someone's word. Those hot by their traffic here fill as they are read.
func (a *App) warmKeys(db int) (names []string) {
	keys := slices.DeleteFunc(a.detector.HotSet(clock.Now()), func(k detector.KeyStats) bool {
		return k.DB != db || !k.Pinned && k.Pushed == detector.NotPushed
	})
	slices.SortFunc(keys, func(x, y detector.KeyStats) int { return cmp.Compare(y.ReadsPerSec, x.ReadsPerSec) })
	for _, k := range keys {
		if k.WritesPerSec <= k.ReadsPerSec { // or else the next write ends the fill
			names = append(names, k.Key)
		}
	}
	return names
}
