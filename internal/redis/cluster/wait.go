package cluster

import (
	"bytes"
	"maps"
	"strconv"
	"sync"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
)

// Writes is the nodes that one client has written to. The zero value is none.
type Writes struct {
	mu    sync.Mutex
	nodes map[*upstream.Node]Link // the link that had all the writes, or nil
}

func (w *Writes) note(node *upstream.Node, link Link) {
	w.mu.Lock()
	defer w.mu.Unlock()
	was, known := w.nodes[node]
	switch {
	case known && was != link:
		w.nodes[node] = nil
	case !known:
		if w.nodes == nil || len(w.nodes) >= maxLegs {
			w.nodes = make(map[*upstream.Node]Link)
		}
		w.nodes[node] = link
	}
}

// Everywhere notes that the client may have written to any primary.
func (w *Writes) Everywhere(m *topology.Map) {
	for _, shard := range m.Shards {
		w.note(shard.Primary, nil)
	}
}

func (w *Writes) set(node *upstream.Node, link Link) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.nodes[node] = link; link == nil {
		delete(w.nodes, node)
	}
}

func (w *Writes) snapshot() map[*upstream.Node]Link {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.nodes)
}

// wait runs WAIT or WAITAOF on each node that the client has written to, and
// answers the least count. Those commands know only of their own connection's
// writes, so where another had some, one more is made first.
func (s *Session) wait(cmd Command) error {
	written := s.writes.snapshot()
	if len(written) == 0 {
		return s.block(cmd)
	}
	for node, writer := range written {
		if refusal, err := s.fence(node, writer); refusal != nil || err != nil {
			s.say(refusal)
			return err
		}
	}
	for node := range written {
		s.router.addAt(node, cmd.Raw)
	}
	var replies [][]byte
	err := s.runBlocking(func(reply []byte) { replies = append(replies, bytes.Clone(reply)) })
	if err == nil {
		s.say(least(replies))
	}
	return err
}

func (s *Session) fence(node *upstream.Node, writer Link) (refusal []byte, err error) {
	const cannot = "ERR heatsink cannot wait for this client's earlier writes, because "
	m := s.env.Topology.Map()
	key := keyOn(m, node)
	if key == "" {
		s.writes.set(node, nil)
		return redcon.AppendError(nil, cannot+"their node is no longer a primary"), nil
	}
	l, err := s.link(node, commandRole)
	if err != nil {
		return unreachableError(m, node, err), nil
	}
	if writer == Link(l) {
		return nil, nil
	}
	requests := upstream.AppendCommand(upstream.AppendCommand(nil, "SET", key, "", "PX", "1"), "DEL", key)
	replies, err := l.exchange(requests, 2, s.env.MaxHeld)
	if err != nil {
		return nil, err
	}
	if resp.HasPrefix(replies[0], "-NOAUTH") {
		return replies[0], nil
	}
	if resp.IsError(replies[0]) {
		return redcon.AppendError(nil, cannot+"Redis refused a write to "+key), nil
	}
	s.writes.set(node, l)
	return nil, nil
}

// keyOn returns a key of the sidecar's that node has, or "" if it has no slot.
func keyOn(m *topology.Map, node *upstream.Node) string {
	// These tags between them reach every slot.
	const tags = 110_000
	for tag := 0; tag < tags && !node.Retired(); tag++ {
		key := "heatsink:fence:{" + strconv.Itoa(tag) + "}"
		if shard := m.Shard(topology.Slot([]byte(key))); shard != nil && shard.Primary == node {
			return key
		}
	}
	return ""
}
