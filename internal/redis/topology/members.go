package topology

import (
	"cmp"
	"slices"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/redis/upstream"
)

// A member is a node that has been handed out and is not retired. It keeps its
// Node through a promotion, which spoils nothing that was learnt from it.
type member struct {
	node    *upstream.Node
	primary bool
	slots   int  // how many it serves in the current Map
	mapped  bool // whether it is in the current Map, in either role
	doubted bool // see Doubt

	namedAt time.Time // when a redirect last led to it
	heardAt time.Time // its last sign of life as a stray, that is, outside the Map
}

func byAddress(a, b *member) int { return cmp.Compare(a.node.Address, b.node.Address) }

// A layout is what one server said about the deployment.
type layout struct {
	cluster bool
	askedAt time.Time
	spans   []span
}

// A span is a run of slots, with the addresses that serve it.
type span struct {
	first, last int
	primary     string
	replicas    []string
}

func singleLayout(primary string, replicas []string) layout {
	return layout{askedAt: time.Now(), spans: []span{{0, Slots - 1, primary, replicas}}}
}

// apply publishes a layout, and retires the primaries that it calls replicas.
// Outside a cluster it also retires whomever it leaves out.
func (t *Topology) apply(l layout) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.applyLocked(l)
}

func (t *Topology) applyLocked(l layout) {
	clear(t.owners[:])
	clear(t.replicas)
	for _, s := range l.spans {
		owner := t.memberLocked(s.primary)
		owner.primary = true
		t.replicas[owner] = nil
		for slot := s.first; slot <= s.last; slot++ {
			t.owners[slot] = owner
		}
	}
	gone := t.placeReplicasLocked(l)
	t.replayMovesLocked()
	t.publishLocked(l.cluster)

	for address, m := range t.members {
		if !l.cluster && !m.mapped {
			delete(t.members, address)
			gone = append(gone, m)
		}
	}
	for _, m := range gone {
		m.node.Retire()
	}
}

// placeReplicasLocked fills t.replicas, whose keys are the layout's primaries,
// and returns the members that it replaced because they were demoted.
func (t *Topology) placeReplicasLocked(l layout) (demoted []*member) {
	for _, s := range l.spans {
		owner := t.members[s.primary]
		for _, address := range s.replicas {
			m := t.memberLocked(address)
			if _, owns := t.replicas[m]; owns || m.namedAt.After(l.askedAt) {
				continue // a redirect to it is later news than the layout
			}
			if m.primary {
				demoted = append(demoted, m)
				delete(t.members, address)
				m = t.memberLocked(address)
			}
			if !slices.Contains(t.replicas[owner], m) {
				t.replicas[owner] = append(t.replicas[owner], m)
			}
		}
		slices.SortFunc(t.replicas[owner], byAddress)
	}
	return demoted
}

// memberLocked returns the member at an address, which it adds if need be.
func (t *Topology) memberLocked(address string) *member {
	m := t.members[address]
	if m == nil {
		m = &member{node: t.newNodeLocked(address)}
		t.members[address] = m
	}
	return m
}

func (t *Topology) newNodeLocked(address string) *upstream.Node {
	node := upstream.NewNode(t.network(address), address, t.config.Options, t.ledger.open(address, t.members))
	if address == t.config.Address && t.plain.current.Load() != nil {
		node.Target, node.Confirm = func() string { return t.plain.target(address) }, t.plain.confirm
	}
	return node
}

// bareNode is for the topology's own questions, which it sends to target.
func (t *Topology) bareNode(network, address, target string) *upstream.Node {
	node := upstream.NewNode(network, address, t.config.Options, nil)
	node.Target = func() string { return target }
	return node
}

func (t *Topology) network(address string) string {
	if address == t.config.Address && t.config.Sentinel == nil {
		return t.config.Network
	}
	return "tcp"
}

// publishLocked makes a Map of the owners and replicas. If nothing has changed
// the old one stays, so that users can compare pointers.
func (t *Topology) publishLocked(cluster bool) {
	for _, m := range t.members {
		m.slots, m.mapped = 0, false
	}
	var primaries []*member
	for _, owner := range &t.owners {
		if owner == nil {
			continue
		}
		if owner.slots++; owner.slots == 1 {
			primaries = append(primaries, owner)
		}
	}
	slices.SortFunc(primaries, byAddress)

	next := &Map{Cluster: cluster, places: new([Slots]uint16)}
	places := make(map[*member]uint16, len(primaries))
	for i, primary := range primaries {
		next.Shards = append(next.Shards, t.shardLocked(primary))
		places[primary] = uint16(i + 1)
	}
	for slot, owner := range &t.owners {
		if slot > 0 && owner == t.owners[slot-1] {
			next.places[slot] = next.places[slot-1]
		} else {
			next.places[slot] = places[owner]
		}
	}

	previous := t.Map()
	if previous != nil && previous.equal(next) {
		return
	}
	t.current.Store(next)
	if previous != nil {
		t.logChange(previous, next)
	}
}

func (t *Topology) shardLocked(primary *member) *Shard {
	primary.mapped, primary.heardAt = true, time.Time{}
	shard := &Shard{Primary: primary.node}
	for _, m := range t.replicas[primary] {
		if !m.primary { // or a redirect has told of its promotion
			m.mapped, m.heardAt = true, time.Time{}
			shard.Replicas = append(shard.Replicas, m.node)
		}
	}
	return shard
}

func (t *Topology) logChange(previous, next *Map) {
	added, removed := primariesOnlyIn(next, previous), primariesOnlyIn(previous, next)
	if len(added)+len(removed) > 0 {
		t.config.Log.Info("primaries changed", zap.Strings("added", added), zap.Strings("removed", removed))
	}
}

func primariesOnlyIn(m, other *Map) (addresses []string) {
	for _, shard := range m.Shards {
		address := shard.Primary.Address
		if !slices.ContainsFunc(other.Shards, func(s *Shard) bool { return s.Primary.Address == address }) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
