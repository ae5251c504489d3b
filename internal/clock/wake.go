package clock

import (
	"context"
	"time"
)

// Wake signals on a channel with room for one, unless a signal is there already. It never waits.
func Wake(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// SleepOrWake is Sleep that a signal on wake also ends. wake may be nil.
func SleepOrWake(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
