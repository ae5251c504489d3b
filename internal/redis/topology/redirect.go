package topology

import (
	"bytes"
	"net"
	"strconv"
	"strings"
	"time"

	"heatsink/internal/redis/upstream"
)

const (
	// moveLife is how long a MOVED outweighs the layouts of members, which hear
	// of a move later than the two nodes that made it.
	moveLife = time.Second
	// maxMembers bounds what redirects can add. Past it they are not followed.
	maxMembers = maxAddresses / 2
	// unknownHost stands for a node that was to announce a hostname and has none.
	unknownHost = "?"
)

// Redirect says where to send a command again.
type Redirect struct {
	Node *upstream.Node
	Ask  bool // for this command only, which must follow ASKING
}

// A move is a recent MOVED.
type move struct {
	to *member
	at time.Time
}

// Redirect reads a -MOVED or -ASK reply, which it borrows. After a MOVED the Map
// has the slot's new owner. ok is false for any other reply, outside a cluster,
// and if there is no telling which node is meant. The reply must be Redis's own, and
// not one that a client's script may have made up.
func (t *Topology) Redirect(from *upstream.Node, reply []byte) (r Redirect, ok bool) {
	rest, ask := bytes.CutPrefix(reply, []byte("-ASK "))
	if !ask {
		if rest, ok = bytes.CutPrefix(reply, []byte("-MOVED ")); !ok {
			return Redirect{}, false
		}
	}
	slot, host, port, ok := parseTarget(string(rest))
	if m := t.Map(); !ok || m == nil || !m.Cluster {
		return Redirect{}, false
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	address := t.resolveLocked(from, slot, host, port)
	if address == "" || t.members[address] == nil && len(t.members) >= maxMembers {
		t.Nudge()
		return Redirect{}, false
	}
	to := t.memberLocked(address)
	changed := to.mapped && !to.primary
	to.primary, to.namedAt = true, time.Now()
	if ask && !to.mapped {
		to.heardAt = to.namedAt
	}
	if !ask {
		if t.owners[slot] != to {
			t.owners[slot], t.moves[slot], changed = to, move{to, to.namedAt}, true
			t.informant = address
		}
		t.Nudge()
	}
	if changed {
		t.publishLocked(true)
	}
	return Redirect{Node: to.node, Ask: ask}, true
}

// parseTarget reads "3999 host:6379". Redis puts no brackets around IPv6.
func parseTarget(text string) (slot int, host, port string, ok bool) {
	number, address, _ := strings.Cut(strings.TrimSpace(text), " ")
	slot, err := strconv.Atoi(number)
	colon := strings.LastIndexByte(address, ':')
	if err != nil || slot < 0 || slot >= Slots || colon < 0 {
		return 0, "", "", false
	}
	host, port = strings.Trim(address[:colon], "[]"), address[colon+1:]
	return slot, host, port, validPort(port)
}

func validPort(port string) bool {
	n, err := strconv.ParseUint(port, 10, 16)
	return err == nil && n > 0
}

// resolveLocked returns the address that a redirect means, or "".
func (t *Topology) resolveLocked(from *upstream.Node, slot int, host, port string) string {
	if host != "" && host != unknownHost {
		return net.JoinHostPort(host, port)
	}
	sameHost := net.JoinHostPort(hostOf(from.Address), port)
	if host == "" {
		return sameHost
	}

	// Only the port is known. Try the slot's owner, then any one member.
	fits := func(m *member) bool {
		return m != nil && m.node.Address != from.Address && strings.HasSuffix(m.node.Address, ":"+port)
	}
	if owner := t.owners[slot]; fits(owner) {
		return owner.node.Address
	}
	var found []string
	for address, m := range t.members {
		if fits(m) {
			found = append(found, address)
		}
	}
	switch {
	case len(found) == 1:
		return found[0]
	case len(found) == 0 && sameHost != from.Address:
		return sameHost
	}
	return ""
}

// hostOf returns the host of an address, which for a Unix socket is this machine.
func hostOf(address string) string {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return "127.0.0.1"
	}
	return host
}

// replayMovesLocked lays the recent moves over a layout, and forgets the others.
func (t *Topology) replayMovesLocked() {
	for slot, m := range t.moves {
		if time.Since(m.at) < moveLife && t.members[m.to.node.Address] == m.to {
			t.owners[slot] = m.to
		} else {
			delete(t.moves, slot)
		}
	}
}
