package app

import (
	"context"
	"sync"
	"time"

	"heatsink/internal/control/admin"
	"heatsink/internal/redis/topology"
)

const (
	// healthLife is how long one look at Redis stands.
	healthLife = time.Second
	// healthTimeout is the longest that a status request waits for Redis.
	healthTimeout = 500 * time.Millisecond
)

// health asks Redis how it is, with the sidecar's own credentials. It does so
// only when someone wants to know, so an unwatched sidecar sends nothing.
type health struct {
	address  string
	topology *topology.Topology

	mu      sync.Mutex
	last    admin.UpstreamStatus
	askedAt time.Time
}

func (h *health) status() admin.UpstreamStatus {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.askedAt) < healthLife {
		return h.last
	}
	ctx, cancel := context.WithTimeout(context.Background(), healthTimeout)
	defer cancel()
	version, answered, err := h.topology.ServerVersion(ctx)
	h.askedAt = time.Now()
	h.last = admin.UpstreamStatus{Address: h.address, Reachable: answered, ServerVersion: version}
	if err != nil {
		h.last.Error = err.Error()
	}
	return h.last
}
