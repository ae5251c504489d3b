package app

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"heatsink/detector"
	"heatsink/internal/clock"
	"heatsink/internal/control/admin"
	"heatsink/internal/control/events"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/direct"
	"heatsink/internal/redis/topology"
	"heatsink/pusher"
)

// rateInterval is the least time over which the rates that peers see are measured.
const rateInterval = 500 * time.Millisecond

// member is the sidecar as its fleet sees it: a pusher.Sidecar.
type member struct {
	app      *App
	id, host string

	// Both are nil for a lone sidecar, and topology also if the fleet uses the upstream.
	pusher   *pusher.Pusher
	topology *topology.Topology

	mu             sync.Mutex
	measuredAt     time.Time
	commands, hits uint64 // as of measuredAt
	rate, hitRatio float64
	sent           uint64 // to Redis, as of measuredAt
	sentRate       float64
}

func (a *App) newMember() *member {
	host, _ := os.Hostname() // a label only
	m := &member{app: a, host: host, id: host + "-" + strings.ToLower(rand.Text()[:8]), measuredAt: a.started}
	fleet := a.cfg.Fleet
	if fleet.Name == "" {
		return m
	}
	redis := direct.Config{Topology: a.topology, Credentials: a.secrets.Upstream, DB: a.cfg.Upstream.DB, Timeout: a.ownTimeout()}
	if own := fleet.Redis; own != nil {
		m.topology = a.follow(*own, FleetTopology(a.cfg, a.secrets, a.log.Named("fleet")))
		redis.Topology, redis.Credentials, redis.DB = m.topology, a.secrets.Fleet, own.DB
	}
	m.pusher = pusher.New(pusher.Config{Name: fleet.Name, ID: m.id, Redis: redis, Sidecar: m, Items: a.items, Events: &a.events, Log: a.log})
	return m
}

// ownTimeout bounds each of the sidecar's own exchanges with Redis, which may
// have to connect first.
func (a *App) ownTimeout() time.Duration { return max(a.cfg.ConnectTimeout, time.Second) }

// awaitJoined returns once the sidecar has the fleet's hot set and settings.
func (m *member) awaitJoined(ctx context.Context) {
	select {
	case <-m.pusher.Joined():
		m.app.proxy.WarmAgain()
	case <-ctx.Done():
	}
}

func (m *member) Counts(q pusher.Quota) []pusher.Count {
	quota := detector.Quota{Keys: q.Keys, LeastShare: q.LeastShare, Threshold: m.app.cfg.Fleet.Threshold}
	var counts []pusher.Count
	for _, c := range m.app.detector.Drain(quota, clock.Now()) {
		counts = append(counts, pusher.Count{
			Key: dbkey.Key{DB: c.DB, Name: c.Key}, Accesses: c.Accesses, Writes: c.Writes, Hits: c.Hits, Bytes: c.Bytes,
			Threshold: c.Policy.Threshold, Window: c.Policy.Window, Hold: c.Policy.Hold,
		})
	}
	return counts
}

func (m *member) Describe() pusher.Details {
	a := m.app
	traffic := a.proxy.Stats()
	m.mu.Lock()
	defer m.mu.Unlock()
	commands := traffic.CommandsCache + traffic.CommandsLane + traffic.CommandsOwn + traffic.CommandsRule
	var sent uint64 // falls when a node leaves
	for _, node := range a.topology.Nodes() {
		sent += node.Commands
	}
	if over := time.Since(m.measuredAt); over >= rateInterval && commands >= m.commands {
		n := float64(commands - m.commands)
		m.rate, m.hitRatio = n/over.Seconds(), float64(traffic.CommandsCache-min(m.hits, traffic.CommandsCache))/max(n, 1)
		m.sentRate, m.sent = float64(sent-min(m.sent, sent))/over.Seconds(), sent
		m.measuredAt, m.commands, m.hits = time.Now(), commands, traffic.CommandsCache
	}
	return pusher.Details{
		Host: m.host, Admin: a.AdminAddr().String(), Version: Version(), RulesDigest: *a.rulesDigest.Load(),
		Mode: string(a.Mode()), UptimeSeconds: int64(time.Since(a.started).Seconds()),
		Clients: traffic.Clients, HotKeys: a.hot.Size(), CommandsPerSec: m.rate, HitRatio: m.hitRatio,
		SentPerSec: m.sentRate,
	}
}

func (m *member) ModeRead(ctx context.Context, sure bool) { m.app.mode.FleetRead(ctx, sure) }

func (m *member) Heat(keys []pusher.Hot) {
	now := clock.Now()
	for _, hot := range keys {
		m.app.hot.Push(hot.Key, detector.Fleet, hot.TTL, now)
	}
}

func (m *member) Evict(keys []dbkey.Key) {
	for i, key := range keys {
		m.app.cache.Evict([]byte(key.Name))
		m.app.events.RecordOneOf(i, len(keys), events.Evicted, key.DB, key.Name, "")
	}
}

func (m *member) EvictAll() {
	m.app.cache.InvalidateAll()
	m.app.events.Note(events.Evicted, "every key, since a message from the fleet may have been missed")
}

// Evict ends the cached replies of keys in every database, here and in the fleet.
func (a *App) Evict(keys []dbkey.Key) error {
	if a.member.pusher == nil {
		a.member.Evict(keys)
		return nil
	}
	for _, key := range keys { // at once; the event comes with the fleet's message
		a.cache.Evict([]byte(key.Name))
	}
	ctx, cancel := context.WithTimeout(context.Background(), changeTime)
	defer cancel()
	err := a.member.pusher.Evict(ctx, keys)
	if err != nil {
		a.member.Evict(keys)
	}
	return unshared(err)
}

// Peers returns the sidecars of the fleet, or a lone sidecar by itself.
func (a *App) Peers(ctx context.Context) (peers []admin.Peer, err error) {
	m := a.member
	peers = []admin.Peer{{ID: m.id, Self: true, Details: m.Describe()}}
	if m.pusher == nil {
		return peers, nil
	}
	listed, err := m.pusher.Peers(ctx)
	for _, p := range listed {
		if p.ID != m.id {
			peers = append(peers, admin.Peer{ID: p.ID, SilentSeconds: p.Silent.Seconds(), Details: p.Details})
		}
	}
	return peers, unanswered(err)
}

func unanswered(err error) error {
	if err != nil {
		return fmt.Errorf("the fleet's Redis cannot be read: %w", err)
	}
	return nil
}

// status returns nil for a lone sidecar.
func (m *member) status() *admin.FleetStatus {
	if m.pusher == nil {
		return nil
	}
	cfg, stats := m.app.cfg, m.pusher.Stats()
	redis := &cfg.Upstream
	if cfg.Fleet.Redis != nil {
		redis = cfg.Fleet.Redis
	}
	return &admin.FleetStatus{
		Name: cfg.Fleet.Name, ID: m.id, Address: redis.String(), Reachable: stats.FleetUp, Error: stats.Problem, Peers: stats.FleetPeers,
		AwaitingMode: m.app.mode.Waiting(),
	}
}
