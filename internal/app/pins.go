package app

import (
	"context"
	"fmt"
	"time"

	"heatsink/internal/control/admin"
	"heatsink/internal/redis/dbkey"
)

// Pin makes a key hot by hand.
func (a *App) Pin(key dbkey.Key, ttl time.Duration) error {
	if err := a.checkDatabase(context.Background(), key.DB); err != nil {
		return err
	}
	return a.hot.Pin(key, ttl)
}

// checkDatabase refuses only on Redis's word, so that keys can be made hot during an outage.
func (a *App) checkDatabase(ctx context.Context, db int) error {
	if db == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	if reason, lacks := a.topology.LacksDatabase(ctx, db); lacks {
		return fmt.Errorf("%w %d (%s)", admin.ErrNoDatabase, db, reason)
	}
	return nil
}
