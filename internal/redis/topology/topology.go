// Package topology knows which node has a key, on a single server, under
// Sentinel and in a cluster, and keeps that knowledge current.
//
// A Map never changes: a new one is published in its place. A node is retired
// only after a Map without it is out, so whoever hears of the retirement finds
// its successor. A Map may lag behind Redis, whose redirects then correct it.
//
// The app calls Run once. Everything else may be called from any goroutine, and
// only what takes a context waits for the network.
package topology

import (
	"cmp"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/clock"
	"heatsink/internal/redis/upstream"
)

const (
	pollInterval     = time.Second
	sentinelInterval = 250 * time.Millisecond
	// rest is the least time between two looks, however many nudges come.
	rest = 100 * time.Millisecond
	// headStart is how long a silent server holds up the answers of others.
	headStart = 200 * time.Millisecond
	// probeTimeout is how long a node has to say what its own role is.
	probeTimeout = time.Second
	// defaultTimeout bounds a look if the options have no ConnectTimeout.
	defaultTimeout = 5 * time.Second
)

// Config says where Redis is.
type Config struct {
	Network, Address string    // the upstream; unused with Sentinel
	Sentinel         *Sentinel // nil if there is none

	// MoreSeeds are further nodes of the cluster at Address. With any, the upstream
	// must be a cluster.
	MoreSeeds []string
	// Remembered is what Remember returned in an earlier run with the same seeds.
	// They are asked when the seeds fail, and count only if they are cluster nodes.
	Remembered []string

	// Credentials are the sidecar's own. They are asked for at each new
	// connection, because a reload can change them. Nil means none.
	Credentials func() (user, password string)

	Options      upstream.Options // for every Node; its TLS also serves the sentinels
	WantReplicas func() bool      // whether any rule reads from replicas; nil means no
	Log          *zap.Logger

	// LookupHost resolves the name of a single server. Nil means the system's resolver.
	LookupHost func(ctx context.Context, host string) (ips []string, err error)
}

// Sentinel names a primary by the sentinels that watch it.
type Sentinel struct {
	Addresses   []string
	Name        string
	Credentials func() (user, password string)
}

// Topology follows one deployment of Redis.
type Topology struct {
	config    Config
	nudged    chan struct{}
	tried     chan struct{}
	noteTried func() // closes tried
	links     *links
	plain     *plain

	current   atomic.Pointer[Map]
	withdrawn atomic.Bool // current is of a single server that has turned out to be a cluster
	problem   atomic.Pointer[error]

	replicaAge atomic.Int64 // see SetReplicaAge

	// looking is held for the whole of a look at Redis. It comes before mu.
	looking   sync.Mutex
	epoch     int64     // of the sentinels' configuration that is being followed
	checkedAt time.Time // when the primaries were last asked whether they are down

	mu        sync.Mutex
	attempt   *attempt // the recognition under way
	members   map[string]*member
	owners    [Slots]*member
	replicas  map[*member][]*member // by primary
	moves     map[int]move          // by slot
	ledger    ledger
	informant string // the cluster member to ask first
}

// An attempt is one recognition, shared by all who wait for it.
type attempt struct {
	done chan struct{}
	err  error // nil also if its caller gave up, so that another tries
}

// New returns a Topology, and opens nothing.
func New(config Config) *Topology {
	config.Network = cmp.Or(config.Network, "tcp")
	if config.Log == nil {
		config.Log = zap.NewNop()
	}
	if config.WantReplicas == nil {
		config.WantReplicas = func() bool { return false }
	}
	if config.LookupHost == nil {
		config.LookupHost = net.DefaultResolver.LookupHost
	}
	config.Remembered = config.Remembered[:min(len(config.Remembered), MaxRemembered)]
	t := &Topology{
		config:   config,
		nudged:   make(chan struct{}, 1),
		tried:    make(chan struct{}),
		members:  map[string]*member{},
		replicas: map[*member][]*member{},
		moves:    map[int]move{},
		ledger:   ledger{counts: map[string]*upstream.Counts{}},
	}
	t.links, t.plain = newLinks(t), newPlain(t)
	t.noteTried = sync.OnceFunc(func() { close(t.tried) })
	return t
}

// Map returns the latest Map, or nil until the upstream is first recognised. A
// single server may turn out to be a cluster, but never the other way round.
func (t *Topology) Map() *Map { return t.current.Load() }

// recognised is Map, but nil also while the upstream must be recognised again.
func (t *Topology) recognised() *Map {
	if t.withdrawn.Load() {
		return nil
	}
	return t.Map()
}

// Await returns the Map, and first recognises the upstream if need be.
// Concurrent callers share one attempt.
func (t *Topology) Await(ctx context.Context) (*Map, error) {
	for {
		if m := t.recognised(); m != nil {
			return m, nil
		}
		if err := ctx.Err(); err != nil {
			return nil, cmp.Or(t.Problem(), err)
		}
		a, first := t.joinAttempt()
		if first {
			t.runAttempt(ctx, a)
		}
		select {
		case <-a.done:
			if a.err != nil {
				return nil, a.err
			}
		case <-ctx.Done():
		}
	}
}

func (t *Topology) joinAttempt() (a *attempt, first bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if first = t.attempt == nil; first {
		t.attempt = &attempt{done: make(chan struct{})}
	}
	return t.attempt, first
}

func (t *Topology) runAttempt(ctx context.Context, a *attempt) {
	if err := t.recognise(ctx); ctx.Err() == nil {
		a.err = err
		t.noteTried()
	}
	t.mu.Lock()
	t.attempt = nil
	t.mu.Unlock()
	close(a.done)
}

// recognise publishes a Map. It keeps no connection, because Run may
// not be there to close it.
func (t *Topology) recognise(ctx context.Context) error {
	t.looking.Lock()
	defer t.looking.Unlock()
	if t.recognised() != nil {
		return nil
	}
	defer t.links.CloseIdle()
	ctx, cancel := t.bound(ctx)
	defer cancel()

	if t.config.Sentinel != nil {
		return t.lookAtSentinels(ctx)
	}
	return t.recogniseSeeds(ctx)
}

// Nudge asks for a look soon, because a node has misbehaved. It never blocks.
func (t *Topology) Nudge() { clock.Wake(t.nudged) }

// Run keeps the Map and the replicas' lag current until ctx ends, and then closes its connections.
func (t *Topology) Run(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { t.watchLag(ctx) })
	defer t.links.CloseIdle()
	defer t.plain.stop()
	interval := pollInterval
	if t.config.Sentinel != nil {
		interval = sentinelInterval
	}
	for failing, unusable := false, false; ; {
		err := t.look(ctx)
		if ctx.Err() != nil {
			return
		}
		problem := t.Problem()
		if problem != nil && !unusable {
			t.config.Log.Error("cannot use this Redis", zap.Error(problem))
		} else if err != nil && !failing {
			t.config.Log.Warn("cannot learn the topology", zap.Error(err))
		}
		failing, unusable = err != nil, problem != nil

		pause(ctx, rest, nil)
		pause(ctx, interval-rest, t.nudged)
	}
}

func (t *Topology) look(ctx context.Context) error {
	m := t.recognised()
	if m == nil {
		_, err := t.Await(ctx)
		return err
	}
	t.looking.Lock()
	defer t.looking.Unlock()
	defer t.links.CloseUnused()

	if m.Cluster {
		return t.lookAtCluster(ctx)
	}
	if t.config.Sentinel == nil {
		return t.lookAtSingle(ctx)
	}
	ctx, cancel := t.bound(ctx)
	defer cancel()
	return t.lookAtSentinels(ctx)
}

func (t *Topology) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, cmp.Or(t.config.Options.ConnectTimeout, defaultTimeout))
}

func pause(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	clock.SleepOrWake(ctx, d, wake)
}
