// Package proxy serves Redis clients: it reads a command, chooses its path, and
// keeps the replies in order.
//
// There are three paths. A hot read may be answered from the cache. A plain
// command takes the lane that the client's scope shares. Everything else takes
// the client's own connection to Redis, which exists for as long as the client
// does. A client has commands outstanding on one path only, and changes path
// when their replies are in, so Redis runs them in the order they were sent.
//
// A command on a key whose rule has features is first shown to them, and they may
// answer it themselves. See feature.Feature.
//
// A Server's methods may be called from any goroutine.
package proxy

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"
	"go.uber.org/zap"

	"heatsink/detector"
	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/control/events"
	"heatsink/internal/feature"
	"heatsink/internal/redis/cluster"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/sock"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
	"heatsink/localcache"
)

const (
	acceptPause   = 50 * time.Millisecond
	sweepInterval = 5 * time.Second
	// maxRefusing bounds the clients being told of MaxClients. More are just closed.
	maxRefusing = 256
	// bulkyMemory is how long a key with a huge reply is kept off the lane.
	bulkyMemory = time.Minute
)

// Config is what a Server works with.
type Config struct {
	Topology *topology.Topology
	Upstream upstream.Options
	Detector *detector.Detector
	Cache    *localcache.Cache
	Rules    *rules.Set
	Features []feature.Feature
	Events   *events.Log
	Log      *zap.Logger

	// Drained is called at a stop, after the last client and while Runners work.
	Drained func()

	Observe         bool // the mode to start in; see SetObserve
	TrustScriptKeys bool // scripts declare every key they write, and are no hand-overs
	ProtectedMode   bool // refuse other hosts while Redis asks for no password

	// Announce is the address that cluster clients are told, or "" for the one they used.
	Announce string
	// WarmKeys returns the keys that a new scope is filled with, in order. It may be nil.
	WarmKeys func(db int) []string

	Limits       resp.Limits
	MaxClients   int
	MaxScopes    int
	ClientBuffer int // bytes of replies held for a client that does not read them
	DrainTimeout time.Duration
}

// Server is the sidecar's Redis port.
type Server struct {
	observe atomic.Bool // read for hot commands, so kept away from the counters

	cfg      Config
	rules    atomic.Pointer[rules.Set]
	scopes   *scopes
	breakers breakers
	blocks   sync.Pool // of *block
	counts   counters

	cluster     cluster.Env
	replicaTurn atomic.Uint32

	bulky     keySet // keys whose replies would hold up a lane
	large     keySet // hot keys whose replies cost Redis far more than a barrier
	mergeable keySet // hot keys that have had a command that can merge, or that a feature batches
	redisDown atomic.Bool

	listeners []net.Listener // set by Run, before the first client

	serving  sync.WaitGroup
	refusing chan struct{} // a place for each client that is being turned away
	mu       sync.Mutex
	clients  map[*client]struct{} // at most MaxClients
}

// New returns a Server that Run will start.
func New(cfg Config) *Server {
	s := &Server{cfg: cfg, clients: make(map[*client]struct{}), refusing: make(chan struct{}, maxRefusing)}
	s.scopes = newScopes(&s.cfg, &s.counts, &s.cluster)
	s.scopes.appeared = s.warmNew
	s.cluster.Topology, s.cluster.MaxHeld = cfg.Topology, cfg.Limits.MaxBulk+cfg.ClientBuffer
	s.breakers.byNode, s.breakers.redialing = make(map[*upstream.Node]breaker), make(chan struct{}, maxRedials)
	s.rules.Store(cfg.Rules)
	cfg.Topology.SetReplicaAge(replicaAge(cfg.Rules))
	s.observe.Store(cfg.Observe)
	s.blocks.New = func() any { return new(block) }
	return s
}

// Rules returns the rules in force.
func (s *Server) Rules() *rules.Set { return s.rules.Load() }

// SetRules replaces the rules, and ends what was cached under the old ones.
func (s *Server) SetRules(set *rules.Set) {
	s.rules.Store(set)
	s.cfg.Topology.SetReplicaAge(replicaAge(set))
	s.cfg.Cache.InvalidateAll()
}

// Run serves the listeners until ctx ends. Then it closes them, and returns when all
// of its goroutines have ended. The commands it has accepted get half of DrainTimeout,
// so that no client can use up the time of Drained. The connections to Redis are cut
// with a sixteenth left, which is for the caller to save its state.
func (s *Server) Run(ctx context.Context, listeners ...net.Listener) {
	s.listeners = listeners
	working, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	var accepting, tending sync.WaitGroup
	tending.Go(func() { s.tend(working) })
	for _, ln := range listeners {
		accepting.Go(func() { s.accept(working, ln) })
	}

	<-ctx.Done()
	overtime := time.AfterFunc(s.cfg.DrainTimeout-s.cfg.DrainTimeout/16, abort)
	for _, ln := range listeners {
		ln.Close()
	}
	accepting.Wait()
	s.eachClient((*client).stop)
	clientsOvertime := time.AfterFunc(s.cfg.DrainTimeout/2, func() { s.eachClient((*client).abort) })
	s.serving.Wait()
	clientsOvertime.Stop()
	s.cfg.Drained()
	overtime.Stop()
	abort()
	tending.Wait()
	s.breakers.running.Wait()
	s.scopes.wait()
}

func (s *Server) accept(ctx context.Context, ln net.Listener) {
	for {
		conn, err := ln.Accept()
		if err == nil {
			err = s.admit(ctx, conn)
		}
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // mostly no descriptors left, which passes
			s.cfg.Log.Warn("cannot accept a client", zap.Error(err))
			time.Sleep(acceptPause)
		}
	}
}

func (s *Server) admit(ctx context.Context, accepted net.Conn) error {
	conn, err := sock.New(accepted)
	if err != nil {
		return err
	}
	c := newClient(s, conn, s.counts.accepted.Add(1))
	if !s.register(c) {
		s.counts.refusedMaxClients.Add(1)
		select {
		case s.refusing <- struct{}{}:
			s.serving.Go(func() { // under TLS it takes a handshake
				c.refuse(redcon.AppendError(nil, "ERR max number of clients reached"))
				<-s.refusing
			})
		default:
			conn.Close()
		}
		return nil
	}
	s.serving.Go(func() {
		defer s.unregister(c)
		defer c.flushMatches()
		c.serve(ctx)
	})
	return nil
}

func (s *Server) register(c *client) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.clients) >= s.cfg.MaxClients {
		return false
	}
	s.clients[c] = struct{}{}
	return true
}

func (s *Server) unregister(c *client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.clients, c)
}

func (s *Server) eachClient(f func(*client)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.clients {
		f(c)
	}
}

// tend does the timed work until ctx ends, and then cuts whatever is left.
func (s *Server) tend(ctx context.Context) {
	tick, sweep, forget := time.Tick(upstream.TickInterval), time.Tick(sweepInterval), time.Tick(bulkyMemory)
	for report := time.Tick(reportInterval); ; {
		select {
		case <-report:
			s.scopes.reportHits(clock.Now())
		case <-tick:
			s.scopes.tick(clock.Now())
			s.tendBreakers(ctx)
		case <-sweep:
			s.cfg.Cache.Sweep(clock.Now())
		case <-forget:
			s.bulky.clear()
			s.large.clear()
		case <-ctx.Done():
			s.eachClient((*client).abort)
			s.scopes.close()
			return
		}
	}
}

// noteDial logs when Redis stops taking connections, and when it starts again.
func (s *Server) noteDial(err error) {
	switch down := err != nil; {
	case s.redisDown.Swap(down) == down:
	case down:
		s.cfg.Log.Error("cannot reach Redis; refusing clients until it is back", zap.Error(err))
	default:
		s.cfg.Log.Info("Redis is back")
	}
}
