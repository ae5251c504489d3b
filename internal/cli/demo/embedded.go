package demo

import (
	"context"
	"fmt"
	"time"

	"github.com/alicebob/miniredis/v2"

	"heatsink/internal/config"
)

// expiryStep is how often the embedded Redis is told that time has passed.
const expiryStep = 100 * time.Millisecond

// embedded is a Redis inside this process. It has no CLIENT TRACKING, so a
// sidecar in front of it runs on max_age alone.
type embedded struct{ *miniredis.Miniredis }

// embedRedis starts one on a free loopback port, and makes it the upstream of cfg.
func embedRedis(cfg *config.Config) (*embedded, error) {
	server, err := miniredis.Run()
	if err != nil {
		return nil, fmt.Errorf("starting the embedded Redis: %w", err)
	}
	cfg.Upstream = config.Upstream{Network: "tcp", Address: server.Addr()}
	cfg.Keepalive = 0 // miniredis closes a connection that sends an empty line
	return &embedded{server}, nil
}

// expireKeys runs the TTLs, which otherwise stand still, until ctx ends.
func (e *embedded) expireKeys(ctx context.Context) {
	every(ctx, expiryStep, func() { e.FastForward(expiryStep) })
}
