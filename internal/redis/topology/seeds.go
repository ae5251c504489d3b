package topology

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
)

const (
	// MaxRemembered is the most addresses that are kept for the next start.
	MaxRemembered = 16
	// seedsHeadStart is how long silent seeds keep the remembered nodes waiting. It is
	// longer than headStart, because a seed's name may lead to a new cluster by now.
	seedsHeadStart = 500 * time.Millisecond
)

// The errors of Problem. Await returns them too.
var (
	ErrUnreadable = errors.New("give heatsink a user and password that may run CLUSTER SLOTS")
	ErrNoCluster  = errors.New("several addresses must be nodes of one cluster; for a primary and its replicas, " +
		"give one address or use Sentinel")
)

var errNoSlots = errors.New("it knows of no slots") // it is new, or was reset

// seeds returns the configured addresses.
func (t *Topology) seeds() []string { return append([]string{t.config.Address}, t.config.MoreSeeds...) }

// A search is one attempt to find out what is at the seeds.
type search struct {
	t *Topology

	mu      sync.Mutex
	empty   *view // of a seed whose cluster has no slots yet
	problem error
}

// A finding is a cluster's view, or else a single server.
type finding struct {
	view   *view
	single *server
}

// recogniseSeeds finds out what the upstream is. A server that will not say is taken
// for a single one unless something speaks against that, since clients may have
// credentials that work.
func (t *Topology) recogniseSeeds(ctx context.Context) error {
	s, seeds := search{t: t}, t.seeds()
	remembered := slices.DeleteFunc(slices.Clone(t.config.Remembered), func(a string) bool { return slices.Contains(seeds, a) })
	found, err := firstAnswer(ctx, [][]string{seeds, remembered}, seedsHeadStart, s.ask)
	switch {
	case err == nil && found.single != nil:
		if why := found.single.locked; why != "" {
			t.config.Log.Info("Redis will not say whether it is a cluster until a client logs in", zap.Error(why))
		}
		t.plain.start(found.single)
		if t.config.WantReplicas() {
			t.Nudge()
		}
	case err == nil:
		t.apply(found.view.layout)
	case s.empty != nil:
		t.apply(s.empty.layout)
	case s.problem != nil:
		return s.problem
	default:
		return fmt.Errorf("no answer from %w", err)
	}
	t.withdrawn.Store(false)
	if t.problem.Swap(nil) != nil {
		t.config.Log.Info("the upstream can be used now")
	}
	return nil
}

func (s *search) ask(ctx context.Context, address string) (finding, error) {
	t := s.t
	isSeed := slices.Contains(t.seeds(), address)
	alone := isSeed && len(t.config.MoreSeeds) == 0
	found, err := t.findServer(ctx, address)
	switch {
	case err != nil:
		return finding{}, err
	case found.cluster:
	case found.locked != "" && (!alone || len(t.config.Remembered) > 0 || t.withdrawn.Load()):
		return finding{}, s.note(t.unreadable(found.locked))
	case alone:
		return finding{single: found}, nil
	case isSeed:
		return finding{}, s.note(fmt.Errorf("%s is not a cluster node: %w", address, ErrNoCluster))
	default:
		return finding{}, errors.New("it is no longer a cluster node")
	}

	v, err := t.askView(ctx, address)
	switch {
	case refusedForGood(err):
		err = s.note(t.unreadable(err))
	case errors.Is(err, errNoSlots) && isSeed:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.empty = &v
	}
	return finding{view: &v}, err
}

// note shows a problem at once, since an address that hangs keeps the search going.
func (s *search) note(problem error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.problem == nil {
		s.problem = problem
		s.t.problem.Store(&problem)
	}
	return problem
}

func (t *Topology) unreadable(why error) error {
	return fmt.Errorf("cannot read the cluster at %s (%s): %w", strings.Join(t.seeds(), ","), why.Error(), ErrUnreadable)
}

// withdraw retires what was taken for a single server, and has the upstream
// recognised again. The Map stays, for those who are in the middle of using it.
func (t *Topology) withdraw() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.withdrawn.Store(true)
	for address, m := range t.members {
		delete(t.members, address)
		m.node.Retire()
	}
	t.plain.current.Store(nil) // last, so that a login finds either WantsLogin or a retired Node
	t.config.Log.Warn("the upstream has turned out to be a cluster", zap.String("address", t.config.Address))
	t.Nudge()
}

// Problem returns why the upstream cannot be used although it answers, or nil. It
// stands until the upstream is recognised.
func (t *Topology) Problem() error {
	if problem := t.problem.Load(); problem != nil {
		return *problem
	}
	return nil
}

// Tried is closed when the first attempt to recognise the upstream has ended.
func (t *Topology) Tried() <-chan struct{} { return t.tried }

// Remember returns the addresses for Config.Remembered at the next start, sorted.
// That is none outside a cluster, and the same as at this start until more is known.
func (t *Topology) Remember() []string {
	m := t.recognised()
	if m == nil && len(t.config.Remembered) == 0 && t.withdrawn.Load() {
		return []string{t.config.Address} // all that is known is that it is a cluster
	}
	if m == nil || len(m.Shards) == 0 {
		return slices.Sorted(slices.Values(t.config.Remembered))
	}
	if !m.Cluster {
		return nil
	}
	var primaries, replicas []string
	for _, shard := range m.Shards {
		primaries = append(primaries, shard.Primary.Address)
		for _, replica := range shard.Replicas {
			replicas = append(replicas, replica.Address)
		}
	}
	addresses := slices.Concat(primaries, replicas)
	return slices.Sorted(slices.Values(addresses[:min(len(addresses), MaxRemembered)]))
}
