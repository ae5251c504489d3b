package feature

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"heatsink/internal/clock"
)

// HoldLock does work under a lock in Redis that the caller has taken, and calls renew
// at each interval meanwhile. If renew fails, work's context ends. It returns the first
// error when both have stopped, so that the caller can release the lock.
func HoldLock(ctx context.Context, interval time.Duration, renew func() error, work func(context.Context) error) error {
	ctx, done := context.WithCancel(ctx)
	defer done()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		for err == nil && clock.Sleep(ctx, interval) {
			err = renew()
		}
		return err
	})
	group.Go(func() error {
		defer done()
		return work(ctx)
	})
	return group.Wait()
}
