package app

import (
	"context"
	"errors"
	"strings"
	"time"

	"heatsink/internal/control/items"
	"heatsink/internal/control/prewarm"
	"heatsink/internal/redis/direct"
	"heatsink/internal/redis/resp"
)

// prewarmTime bounds one request's job, so that its response is still in time.
const prewarmTime = 25 * time.Second

// Prewarm makes keys hot ahead of their traffic.
func (a *App) Prewarm(ctx context.Context, job prewarm.Job) (prewarm.Progress, error) {
	ctx, cancel := context.WithTimeout(ctx, prewarmTime)
	defer cancel()
	if err := a.checkDatabase(ctx, job.DB); err != nil {
		return prewarm.Progress{}, err
	}
	return a.prewarmer.Run(ctx, job)
}

// Prewarmed returns the latest job's progress, and how many keys are held hot.
func (a *App) Prewarmed() (latest prewarm.Progress, keys int) {
	return a.prewarmer.Progress(), len(a.items.Set(items.Prewarm).Keys(a.items.Now()))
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

// EndPrewarm lets go of every prewarmed key.
func (a *App) EndPrewarm(ctx context.Context) (released int, err error) { return a.hot.EndPrewarm(ctx) }

func (a *App) warmKeys(db int) []string { return a.hot.WarmKeys(db) }
