package topology

import (
	"maps"
	"slices"

	"heatsink/internal/redis/upstream"
)

// maxAddresses bounds the ledger, at four times the largest cluster that Redis
// recommends. At the limit it forgets the addresses that are no longer members.
const maxAddresses = 4096

// NodeStatus describes one member.
type NodeStatus struct {
	Address  string
	Role     string // "primary" or "replica"
	Slots    int    // all of them for a primary outside a cluster; 0 for a replica
	Commands uint64
}

// Nodes returns the current members by address.
func (t *Topology) Nodes() []NodeStatus {
	t.mu.Lock()
	defer t.mu.Unlock()
	nodes := make([]NodeStatus, 0, len(t.members))
	for _, m := range slices.SortedFunc(maps.Values(t.members), byAddress) {
		role := "replica"
		if m.primary {
			role = "primary"
		}
		nodes = append(nodes, NodeStatus{m.node.Address, role, m.slots, m.node.Commands.Load()})
	}
	return nodes
}

// Totals returns sums over every node there has been. They never fall.
func (t *Topology) Totals() (saved, sumsRefused uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	saved, sumsRefused = t.ledger.saved, t.ledger.sumsRefused
	for _, counts := range t.ledger.counts {
		saved += counts.Saved.Load()
		sumsRefused += counts.SumsRefused.Load()
	}
	return saved, sumsRefused
}

// A ledger keeps each address's Counts through changes of role.
type ledger struct {
	counts             map[string]*upstream.Counts
	saved, sumsRefused uint64 // of forgotten addresses
}

func (l *ledger) open(address string, members map[string]*member) *upstream.Counts {
	if l.counts[address] == nil {
		if len(l.counts) >= maxAddresses {
			l.forgetAllBut(members)
		}
		l.counts[address] = new(upstream.Counts)
	}
	return l.counts[address]
}

func (l *ledger) forgetAllBut(members map[string]*member) {
	for address, counts := range l.counts {
		if members[address] == nil {
			l.saved += counts.Saved.Load()
			l.sumsRefused += counts.SumsRefused.Load()
			delete(l.counts, address)
		}
	}
}
