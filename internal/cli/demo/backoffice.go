package demo

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// The shop's other programs make load that a list of hot keys does not explain.
const (
	checkoutPace = 5 * time.Millisecond

	// No price is read often, but together they are a tenth of all commands.
	skus         = 15000
	pricesAtOnce = 20

	catalogKey  = "catalog"
	catalogSize = 512 << 10
	catalogPace = 2 * time.Second
)

// checkOut reads the same hash as the web pages, under another client name.
func (s shopper) checkOut(ctx context.Context) error {
	err := s.redis.HGet(ctx, s.prefix+settingsKey, "tax").Err()
	if errors.Is(err, redis.Nil) {
		return s.storeSettings(ctx)
	}
	return err
}

func (s shopper) storeSettings(ctx context.Context) error {
	_, err := s.redis.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		tx.HSet(ctx, s.prefix+settingsKey, "currency", "EUR", "tax", "0.19", "theme", "winter")
		tx.Expire(ctx, s.prefix+settingsKey, keyTTL)
		return nil
	})
	return err
}

// readPrices looks for special prices, of which there are none.
func (s shopper) readPrices(ctx context.Context) error {
	reads := s.redis.Pipeline()
	for range pricesAtOnce {
		reads.Get(ctx, fmt.Sprint(s.prefix, "sku:", rand.N(skus), ":price"))
	}
	if _, err := reads.Exec(ctx); !errors.Is(err, redis.Nil) {
		return err
	}
	return nil
}

// readCatalog reads the one big value, and stores it if Redis lacks it.
func (s shopper) readCatalog(ctx context.Context) error {
	err := s.redis.Get(ctx, s.prefix+catalogKey).Err()
	if errors.Is(err, redis.Nil) {
		return s.redis.Set(ctx, s.prefix+catalogKey, strings.Repeat("x", catalogSize), keyTTL).Err()
	}
	return err
}
