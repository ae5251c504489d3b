package demo

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// guestPrefix starts every key on a Redis that is not the demo's own.
	guestPrefix = "heatsink:demo:"

	bannerKey      = "banner"
	bestsellersKey = "bestsellers"
	likesKey       = "likes"
	settingsKey    = "settings" // a hash that the web pages and the checkout both read
	trendingKey    = "trending" // a leaderboard that only a rule can relieve

	keyTTL  = 5 * time.Minute
	cartTTL = time.Minute

	// The banner is slow to build, so each shopper that misses it meanwhile builds it too.
	bannerTTL       = 6 * time.Second
	bannerBuildTime = 100 * time.Millisecond

	products    = 2000
	bestsellers = 20 // the products that are ranked
	categories  = 8
	customers   = 10000

	// Each shopper visits one page per pace: 800 pages a second in all.
	shoppers = 32
	pace     = 40 * time.Millisecond

	// The shares of the visits that do each thing.
	crowdShare = 0.6
	likeShare  = 0.5
	trendShare = 0.3
	cartShare  = 0.03
	orderShare = 0.005
)

// shop is an application that knows nothing of heatsink.
type shop struct {
	connect     func(name string) *redis.Client
	prefix      string
	likesLoaded bool // by a rule, so the shop need not make the counter

	building           atomic.Int64 // shoppers that are building the banner now
	rebuilds, builders atomic.Int64 // times that any began, and those that did

	crowd   atomic.Uint64         // the product that the flash crowd is looking at
	trouble atomic.Pointer[error] // the last failure that nobody has been told of
}

func newShop(connect func(name string) *redis.Client, prefix string, likesLoaded bool) *shop {
	s := &shop{connect: connect, prefix: prefix, likesLoaded: likesLoaded}
	s.moveCrowd()
	return s
}

func (s *shop) productKey(id uint64) string { return fmt.Sprint(s.prefix, "product:", id) }

// shopper is one of the shop's threads, with its own connection.
type shopper struct {
	*shop
	redis *redis.Client
}

func (s *shop) newShopper(name string) shopper { return shopper{s, s.connect(name)} }

// open stocks the shop, on a connection of its own.
func (s *shop) open(ctx context.Context) error {
	keeper := s.newShopper("stock-job")
	return errors.Join(keeper.stock(context.WithoutCancel(ctx)), keeper.redis.Close())
}

// stock writes what the first visitors expect to find.
func (s shopper) stock(ctx context.Context) error {
	if err := s.storeBanner(ctx); err != nil {
		return err
	}
	if err := s.storeSettings(ctx); err != nil {
		return err
	}
	if !s.likesLoaded {
		if err := s.redis.Set(ctx, s.prefix+likesKey, 0, keyTTL).Err(); err != nil {
			return err
		}
	}
	_, err := s.redis.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		for id := range bestsellers {
			tx.ZAdd(ctx, s.prefix+bestsellersKey, redis.Z{Member: id, Score: float64(bestsellers - id)})
		}
		for id := range categories {
			tx.ZAdd(ctx, s.prefix+trendingKey, redis.Z{Member: categoryOf(uint64(id)), Score: 1})
		}
		tx.Expire(ctx, s.prefix+bestsellersKey, keyTTL)
		tx.Expire(ctx, s.prefix+trendingKey, keyTTL)
		return nil
	})
	return err
}

func categoryOf(product uint64) string { return fmt.Sprint("category:", product%categories) }

// run sends traffic until ctx ends.
func (s *shop) run(ctx context.Context) {
	var running sync.WaitGroup
	for range shoppers {
		longTail := rand.NewZipf(rand.New(rand.NewPCG(rand.Uint64(), 0)), 1.2, 4, products-1)
		running.Go(func() {
			s.work(ctx, "web", pace, func(me shopper, ctx context.Context) error {
				if chance(crowdShare) {
					return me.visit(ctx, s.crowd.Load())
				}
				return me.visit(ctx, longTail.Uint64())
			})
		})
	}
	running.Go(func() { s.work(ctx, "checkout", checkoutPace, shopper.checkOut) })
	running.Go(func() { s.work(ctx, "report-job", pace, shopper.readPrices) })
	running.Go(func() { s.work(ctx, "report-job", catalogPace, shopper.readCatalog) })
	running.Wait()
}

// work repeats a task on a connection with a client name, until ctx ends. A task under
// way is finished, so that it leaves no key without its TTL.
func (s *shop) work(ctx context.Context, name string, interval time.Duration, task func(shopper, context.Context) error) {
	me := s.newShopper(name)
	defer me.redis.Close()
	every(ctx, interval, func() {
		if err := task(me, context.WithoutCancel(ctx)); err != nil {
			s.trouble.Store(&err)
		}
	})
}

// moveCrowd picks another product from the far half of the tail.
func (s *shop) moveCrowd() {
	const half = products / 2
	s.crowd.Store(half + (s.crowd.Load()+1+rand.Uint64N(half-1))%half)
}

// takeTrouble returns the last failure since the previous call, if any.
func (s *shop) takeTrouble() error {
	if err := s.trouble.Swap(nil); err != nil {
		return *err
	}
	return nil
}

func (s shopper) visit(ctx context.Context, product uint64) error {
	err := s.showPage(ctx, product)
	if err == nil && chance(likeShare) {
		err = s.like(ctx)
	}
	if err == nil && chance(trendShare) {
		err = s.trend(ctx, product)
	}
	if err == nil && chance(cartShare) {
		err = s.addToCart(ctx, product)
	}
	if err == nil && chance(orderShare) {
		err = s.order(ctx, product)
	}
	return err
}

// showPage reads a page's parts in one pipeline, and stores those that Redis lacks.
func (s shopper) showPage(ctx context.Context, id uint64) error {
	reads, key := s.redis.Pipeline(), s.productKey(id)
	reads.ZRevRangeWithScores(ctx, s.prefix+bestsellersKey, 0, 4)
	reads.HGetAll(ctx, s.prefix+settingsKey)
	banner, product := reads.Get(ctx, s.prefix+bannerKey), reads.Get(ctx, key)
	if _, err := reads.Exec(ctx); !errors.Is(err, redis.Nil) {
		return err
	}
	if errors.Is(product.Err(), redis.Nil) {
		page := fmt.Sprintf(`{"id":%d,"name":"Product %[1]d","price":%d.99}`, id, 5+id%95)
		if err := s.redis.Set(ctx, key, page, keyTTL).Err(); err != nil {
			return err
		}
	}
	if errors.Is(banner.Err(), redis.Nil) {
		return s.rebuildBanner(ctx)
	}
	return nil
}

func (s shopper) rebuildBanner(ctx context.Context) error {
	if s.builders.Add(1); s.building.Add(1) == 1 {
		s.rebuilds.Add(1)
	}
	defer s.building.Add(-1)
	time.Sleep(bannerBuildTime)
	return s.storeBanner(ctx)
}

func (s shopper) storeBanner(ctx context.Context) error {
	return s.redis.Set(ctx, s.prefix+bannerKey, "Free delivery, today only", bannerTTL).Err()
}

func (s shopper) like(ctx context.Context) error {
	likes, err := s.redis.Incr(ctx, s.prefix+likesKey).Result()
	if likes == 1 && !s.likesLoaded { // the counter had expired
		return s.redis.Expire(ctx, s.prefix+likesKey, keyTTL).Err()
	}
	return err
}

func (s shopper) trend(ctx context.Context, product uint64) error {
	views, err := s.redis.ZIncrBy(ctx, s.prefix+trendingKey, 1, categoryOf(product)).Result()
	if views == 1 { // the leaderboard had expired
		return s.redis.Expire(ctx, s.prefix+trendingKey, keyTTL).Err()
	}
	return err
}

func (s shopper) addToCart(ctx context.Context, product uint64) error {
	cart := fmt.Sprint(s.prefix, "cart:", rand.N(customers))
	_, err := s.redis.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		tx.HIncrBy(ctx, cart, fmt.Sprint(product), 1)
		tx.Expire(ctx, cart, cartTTL)
		tx.HGetAll(ctx, cart)
		return nil
	})
	return err
}

func (s shopper) order(ctx context.Context, product uint64) error {
	_, err := s.redis.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		tx.ZIncrBy(ctx, s.prefix+bestsellersKey, 1, fmt.Sprint(product))
		tx.ZRemRangeByRank(ctx, s.prefix+bestsellersKey, 0, -bestsellers-1)
		tx.Expire(ctx, s.prefix+bestsellersKey, keyTTL)
		return nil
	})
	return err
}

func chance(share float64) bool { return rand.Float64() < share }

// every calls f once per interval until ctx ends.
func every(ctx context.Context, interval time.Duration, f func()) {
	for tick := time.Tick(interval); ; {
		select {
		case <-tick:
			f()
		case <-ctx.Done():
			return
		}
	}
}
