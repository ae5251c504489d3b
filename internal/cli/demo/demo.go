// Package demo shows the real sidecar at work: it sends a made-up shop's traffic
// through it, and prints what the sidecar measures.
//
// Without --upstream it brings its own Redis, and unless --config names others, its
// own rules and origin. On any other Redis it touches only keys under heatsink:demo:,
// and gives each a TTL.
//
// Reload may be called from any goroutine.
package demo

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"heatsink/internal/app"
	"heatsink/internal/config"
	"heatsink/internal/config/secrets"
)

const (
	reportInterval = 2 * time.Second
	// crowdStay is for how many reports the flash crowd stays with one product.
	crowdStay = 3
)

// Demo is a sidecar whose ports are bound, with a Redis behind it that answers.
type Demo struct {
	cfg      config.Config
	out      io.Writer
	embedded *embedded // nil with --upstream
	story    *story    // nil with --upstream or --config
	secrets  *secrets.Secrets
	sidecar  *app.App
}

// New finds a Redis and binds the sidecar's ports. Run must follow.
func New(cfg *config.Config, log *zap.Logger, out io.Writer) (_ *Demo, err error) {
	d := &Demo{cfg: *cfg, out: out}
	if d.secrets, err = secrets.Load(cfg); err != nil {
		return nil, err
	}
	if d.secrets.ClientTLS() != nil {
		return nil, errors.New("the demo's own clients do not speak TLS; leave out --tls-cert")
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, d.close())
		}
	}()
	if cfg.UpstreamGiven {
		err = d.reach()
	} else {
		if d.embedded, err = embedRedis(&d.cfg); err == nil && cfg.File == "" {
			d.story, err = newStory(&d.cfg)
		}
		if cfg.LogLevel == zap.InfoLevel { // the introduction says all that the log would
			log = log.WithOptions(zap.IncreaseLevel(zap.ErrorLevel))
		}
	}
	if err != nil {
		return nil, err
	}
	if d.sidecar, err = app.New(&d.cfg, log); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *Demo) close() error {
	if d.embedded != nil {
		d.embedded.Close()
	}
	if d.story != nil {
		return d.story.close()
	}
	return nil
}

// Reload reads the sidecar's rules again.
func (d *Demo) Reload() { d.sidecar.Reload() }

// Run shows the shop until ctx ends. The traffic stops first and Redis last, so
// that neither the shop nor the sidecar sees a failure on the way out.
func (d *Demo) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	untilShopCloses, shopClosed := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error { return d.sidecar.Run(untilShopCloses) })
	group.Go(func() error {
		defer shopClosed()
		return d.show(ctx)
	})
	if d.embedded != nil {
		group.Go(func() error {
			d.embedded.expireKeys(ctx)
			return nil
		})
	}
	return errors.Join(group.Wait(), d.close())
}

func (d *Demo) show(ctx context.Context) error {
	listen := reachable(d.sidecar.Addrs()[0])
	connect := func(name string) *redis.Client { return d.newClient(listen.Network(), listen.String(), name, nil) }
	shop := newShop(connect, prefixFor(&d.cfg), d.story != nil)
	if err := shop.open(ctx); err != nil {
		return fmt.Errorf("cannot write the demo's keys (%s*) to Redis at %s: %w", shop.prefix, d.cfg.Upstream, err)
	}
	fmt.Fprint(d.out, introduction(&d.cfg, listen, reachable(d.sidecar.AdminAddr())))

	first := measure(d.sidecar.Stats())
	var shopping sync.WaitGroup
	shopping.Go(func() { shop.run(ctx) })
	d.narrate(ctx, shop, first)
	shopping.Wait()
	fmt.Fprint(d.out, summary(measure(d.sidecar.Stats()).since(first)))
	return nil
}

// narrate prints reports until ctx ends. The crowd moves right after one, so
// that each report is of one crowd.
func (d *Demo) narrate(ctx context.Context, shop *shop, last traffic) {
	started := time.Now()
	lastAt, reports := started, 0
	every(ctx, reportInterval, func() {
		total, now := measure(d.sidecar.Stats()), time.Now()
		fmt.Fprint(d.out, report{
			elapsed: now.Sub(started), interval: now.Sub(lastAt), traffic: total.since(last),
			crowd: shop.productKey(shop.crowd.Load()), trouble: shop.takeTrouble(), keys: d.sidecar.Keys(), story: d.storySoFar(shop),
		})
		last, lastAt = total, now
		if reports++; reports%crowdStay == 0 {
			shop.moveCrowd()
		}
	})
}

// SendTraffic runs the shop alone, on the Redis or sidecar at cfg's upstream, until ctx ends.
// It is for measuring the same traffic with a sidecar and without one.
func SendTraffic(ctx context.Context, cfg *config.Config) (err error) {
	d, up := &Demo{cfg: *cfg}, cfg.Upstream
	if d.secrets, err = secrets.Load(cfg); err != nil {
		return err
	}
	connect := func(name string) *redis.Client {
		return d.newClient(up.Network, up.Address, name, d.secrets.UpstreamTLS())
	}
	shop := newShop(connect, guestPrefix, false)
	if err := shop.open(ctx); err != nil {
		return err
	}
	var shopping sync.WaitGroup
	shopping.Go(func() { shop.run(ctx) })
	every(ctx, crowdStay*reportInterval, shop.moveCrowd)
	shopping.Wait()
	return shop.takeTrouble()
}

func prefixFor(cfg *config.Config) string {
	if cfg.UpstreamGiven {
		return guestPrefix
	}
	return ""
}

// storySoFar returns what the rules have done, as the shop and its database see it.
func (d *Demo) storySoFar(shop *shop) *outcomes {
	if d.story == nil {
		return nil
	}
	o := &outcomes{rebuilds: shop.rebuilds.Load(), builders: shop.builders.Load()}
	o.persisted, o.trouble = d.story.likes()
	text, _ := d.embedded.Get(likesKey) // missing until the first like
	o.likes, _ = strconv.ParseInt(text, 10, 64)
	return o
}

// reach checks that the Redis of --upstream answers, and takes its credentials.
// Behind sentinels or several seeds, stocking the shop finds that out.
func (d *Demo) reach() error {
	cfg := &d.cfg
	if cfg.Upstream.Sentinels != nil || cfg.Upstream.MoreSeeds != nil {
		return nil
	}
	client := d.newClient(cfg.Upstream.Network, cfg.Upstream.Address, "", d.secrets.UpstreamTLS())
	defer client.Close()
	if err := client.Ping(context.Background()).Err(); err != nil {
		return fmt.Errorf("cannot use Redis at %s: %w (without --upstream, the demo brings its own)", cfg.Upstream, err)
	}
	return nil
}

// newClient returns a client with the upstream's credentials and database.
func (d *Demo) newClient(network, address, name string, secure *tls.Config) *redis.Client {
	cfg := &d.cfg
	return redis.NewClient(&redis.Options{
		Network: network, Addr: address, ClientName: name, TLSConfig: secure,
		CredentialsProvider: d.secrets.Upstream, DB: cfg.Upstream.DB,
		PoolSize: 1, DialTimeout: cfg.ConnectTimeout, MaxRetries: -1, DialerRetries: 1,
		DisableIdentity: true, MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
}

// reachable turns the address of every interface into that of the loopback one.
func reachable(addr net.Addr) net.Addr {
	if tcp, ok := addr.(*net.TCPAddr); ok && tcp.IP.IsUnspecified() {
		return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: tcp.Port}
	}
	return addr
}
