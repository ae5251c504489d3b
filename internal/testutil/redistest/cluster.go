package redistest

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

const slotCount = 16384

// Cluster is a Redis Cluster that belongs to one test. Its methods pass over
// servers that are stopped or frozen.
type Cluster struct {
	Addr    string    // of the first server
	Servers []*Server // those that began as primaries, in the order of their slots, then the rest

	t     testing.TB
	args  []string
	ids   map[*Server]string
	moves map[int]slotMove // begun and not finished
}

// StartCluster runs a cluster whose primaries share the slots evenly, and waits
// until it is healthy. A node that is silent for 1.5 s counts as failed. args are
// added to each server's command line.
func StartCluster(t testing.TB, primaries, replicasEach int, args ...string) *Cluster {
	t.Helper()
	Slow(t, "a cluster")
	c := &Cluster{t: t, ids: map[*Server]string{}, moves: map[int]slotMove{}}
	c.args = append([]string{
		"--cluster-enabled", "yes", "--cluster-node-timeout", "1500", "--cluster-replica-validity-factor", "0",
		// CLUSTER SLOTS leaves out a replica until something has been replicated.
		"--repl-ping-replica-period", "1",
	}, args...)
	if i := slices.Index(args, "--requirepass"); i >= 0 && i+1 < len(args) {
		c.args = append(c.args, "--masterauth", args[i+1])
	}

	for range primaries * (1 + replicasEach) {
		c.startServer()
	}
	c.Addr = c.Servers[0].Addr
	for i, s := range c.Servers {
		// Equal epochs would take some rounds of gossip to settle.
		s.Must("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
	}
	for i, s := range c.Servers[:primaries] {
		command := []string{"CLUSTER", "ADDSLOTS"}
		for slot := i * slotCount / primaries; slot < (i+1)*slotCount/primaries; slot++ {
			command = append(command, strconv.Itoa(slot))
		}
		s.Must(command...)
	}
	for i, s := range c.Servers {
		meet(s, c.Servers[:i])
	}
	for i, s := range c.Servers[primaries:] {
		Eventually(t, "a replica to know its primary", func() bool {
			return s.Do("CLUSTER", "REPLICATE", c.ids[c.Servers[i%primaries]]) == "+OK\r\n"
		})
	}
	c.AwaitHealthy()
	return c
}

// AddPrimary adds a primary that has no slots, and waits for a healthy cluster.
func (c *Cluster) AddPrimary() *Server {
	c.t.Helper()
	others := running(c.Servers)
	s := c.startServer()
	meet(s, others)
	c.AwaitHealthy()
	return s
}

func (c *Cluster) startServer() *Server {
	c.t.Helper()
	s := Start(c.t, c.args...)
	c.Servers = append(c.Servers, s)
	c.ids[s] = Bulks(s.Must("CLUSTER", "MYID"))[0]
	return s
}

// meet introduces s to each of the others, which is quicker than gossip.
func meet(s *Server, others []*Server) {
	s.t.Helper()
	for _, other := range others {
		s.Must("CLUSTER", "MEET", "127.0.0.1", strconv.Itoa(other.Port))
	}
}

// Slot returns the slot of a key.
func (c *Cluster) Slot(key string) int {
	c.t.Helper()
	slot, err := strconv.Atoi(strings.Trim(firstRunning(c.Servers).Must("CLUSTER", "KEYSLOT", key), ":\r\n"))
	if err != nil {
		c.t.Fatal(err)
	}
	return slot
}

// Owner returns the primary of a key.
func (c *Cluster) Owner(key string) *Server {
	c.t.Helper()
	return c.SlotOwner(c.Slot(key))
}

// SlotOwner returns the primary of a slot: the running server that claims it, or
// else the one that the first running server names.
func (c *Cluster) SlotOwner(slot int) *Server {
	c.t.Helper()
	for _, s := range running(c.Servers) {
		if c.nodes(s)[s].serves(slot) {
			return s
		}
	}
	for s, n := range c.nodes(firstRunning(c.Servers)) {
		if n.serves(slot) {
			return s
		}
	}
	c.t.Fatalf("nobody serves slot %d", slot)
	return nil
}

// KeyOn returns the first of prefix0, prefix1 and so on that a primary serves.
func (c *Cluster) KeyOn(primary *Server, prefix string) string {
	c.t.Helper()
	n := c.nodes(firstRunning(append([]*Server{primary}, c.Servers...)))[primary]
	for i := 0; len(n.slots) > 0 && i < 10*slotCount; i++ {
		if key := prefix + strconv.Itoa(i); n.serves(c.Slot(key)) {
			return key
		}
	}
	c.t.Fatalf("%s serves no key that starts with %q", primary.Addr, prefix)
	return ""
}

// ReplicaOf returns a running replica of a primary.
func (c *Cluster) ReplicaOf(primary *Server) *Server {
	c.t.Helper()
	for _, s := range running(c.Servers) {
		if c.nodes(s)[s].primaryID == c.ids[primary] {
			return s
		}
	}
	c.t.Fatalf("%s has no replica", primary.Addr)
	return nil
}

// Failover has a replica change places with its running primary, and waits for a
// healthy cluster. For the other kind, Stop the primary and AwaitHealthy.
func (c *Cluster) Failover(replica *Server) {
	c.t.Helper()
	replica.Must("CLUSTER", "FAILOVER")
	Eventually(c.t, "the replica to take over", replica.IsPrimary)
	c.AwaitHealthy()
}

// AwaitHealthy waits until running primaries serve every slot, running replicas
// are in sync, and all running servers say so.
func (c *Cluster) AwaitHealthy() {
	c.t.Helper()
	up := running(c.Servers)
	selves := map[*Server]clusterNode{}
	healthy := poll(func() bool {
		time.Sleep(20 * time.Millisecond) // a round is dozens of connections
		// A new node says this only after two seconds, and it is cheap to ask.
		if slices.ContainsFunc(up, func(s *Server) bool { return !s.clusterIsUp() }) {
			return false
		}
		served := 0
		for _, s := range up {
			selves[s] = c.nodes(s)[s]
			for _, r := range selves[s].slots {
				served += r[1] - r[0] + 1
			}
		}
		return served == slotCount && !slices.ContainsFunc(up, func(s *Server) bool { return !c.agrees(s, selves) })
	})
	if !healthy {
		c.t.Fatalf("timed out waiting for a healthy cluster; %s sees:\n%s", up[0].Addr, up[0].Do("CLUSTER", "NODES"))
	}
}

func (s *Server) clusterIsUp() bool {
	s.t.Helper()
	return strings.Contains(s.Must("CLUSTER", "INFO"), "cluster_state:ok")
}

// agrees reports whether s is well, and sees the others as they see themselves.
func (c *Cluster) agrees(s *Server, selves map[*Server]clusterNode) bool {
	c.t.Helper()
	if !s.clusterIsUp() || selves[s].primaryID != "" && !s.inSync() {
		return false
	}
	seen, listed := c.nodes(s), s.Must("CLUSTER", "SLOTS")
	for other, self := range selves {
		n := seen[other]
		if !n.well || n.primaryID != self.primaryID || !slices.Equal(n.slots, self.slots) {
			return false
		}
		if n.primaryID != "" && strings.Contains(listed, n.primaryID) && !strings.Contains(listed, c.ids[other]) {
			return false
		}
	}
	return true
}

// A clusterNode is a line of CLUSTER NODES.
type clusterNode struct {
	well      bool
	primaryID string   // empty for a primary
	epoch     string   // the claim to a slot with the higher one wins
	slots     [][2]int // first and last
}

func (n clusterNode) serves(slot int) bool {
	return slices.ContainsFunc(n.slots, func(r [2]int) bool { return r[0] <= slot && slot <= r[1] })
}

// nodes returns how one server sees them all.
func (c *Cluster) nodes(asked *Server) map[*Server]clusterNode {
	c.t.Helper()
	nodes := map[*Server]clusterNode{}
	for line := range strings.Lines(Bulks(asked.Must("CLUSTER", "NODES"))[0]) {
		fields := strings.Fields(line)
		i := slices.IndexFunc(c.Servers, func(s *Server) bool { return c.ids[s] == fields[0] })
		if i < 0 {
			continue // still shaking hands, under a made-up id
		}
		n := clusterNode{
			well:      !strings.Contains(fields[2], "fail") && fields[7] == "connected",
			primaryID: strings.TrimPrefix(fields[3], "-"),
			epoch:     fields[6],
		}
		for _, text := range fields[8:] {
			from, to, isRange := strings.Cut(text, "-")
			first, err := strconv.Atoi(from)
			if err != nil {
				continue // a slot that is being moved
			}
			last := first
			if isRange {
				last, _ = strconv.Atoi(to)
			}
			n.slots = append(n.slots, [2]int{first, last})
		}
		nodes[c.Servers[i]] = n
	}
	return nodes
}
