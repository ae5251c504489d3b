package rig

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

// Redis is the servers behind a test's sidecars. Its methods reach them directly,
// past every sidecar and relay.
type Redis struct {
	T       testing.TB
	Addr    string              // a sidecar's --upstream
	Servers []*redistest.Server // those that began as primaries

	Cluster   *redistest.Cluster   // nil unless it is one
	Sentinels *redistest.Sentinels // nil unless they watch it
	Relay     *redistest.Relay     // nil unless it is Relayed
}

// Single starts one server. args are added to its command line.
func Single(t testing.TB, args ...string) *Redis {
	t.Helper()
	return On(t, redistest.Start(t, args...))
}

// WithPassword starts one server at which clients must log in.
func WithPassword(t testing.TB, password string, args ...string) *Redis {
	t.Helper()
	return Single(t, append([]string{"--requirepass", password}, args...)...)
}

// On takes a server that is running already.
func On(t testing.TB, server *redistest.Server) *Redis {
	return &Redis{T: t, Addr: server.Addr, Servers: []*redistest.Server{server}}
}

// Cluster starts a cluster that takes no node for failed, however busy the machine
// is. For one that elects a new primary by itself, see redistest.StartCluster.
func Cluster(t testing.TB, primaries, replicasEach int, args ...string) *Redis {
	t.Helper()
	cluster := redistest.StartCluster(t, primaries, replicasEach, args...)
	Configure(t, cluster.Servers, "cluster-node-timeout", "60000") // not before, since it slows gossip
	return &Redis{T: t, Addr: cluster.Addr, Servers: cluster.Servers[:primaries:primaries], Cluster: cluster}
}

// Sentinel starts a primary with one replica, and that many sentinels.
func Sentinel(t testing.TB, sentinels int, args ...string) (r *Redis, replica *redistest.Server) {
	t.Helper()
	r = Single(t, args...)
	replica = redistest.StartReplica(t, r.Servers[0])
	r.Sentinels = redistest.StartSentinels(t, r.Servers[0], "main", sentinels, "")
	r.Addr = SentinelURL("redis", "", r.Sentinels)
	return r, replica
}

// SentinelURL is an --upstream that asks the sentinels. scheme is redis or rediss,
// and credentials are empty or end in @.
func SentinelURL(scheme, credentials string, s *redistest.Sentinels) string {
	return scheme + "+sentinel://" + credentials + strings.Join(s.Addrs, ",") + "/" + s.Name
}

// OnBoth runs a test on a single server and on a cluster of three, in parallel.
func OnBoth(t *testing.T, test func(*testing.T, *Redis)) {
	t.Parallel()
	t.Run("single", func(t *testing.T) {
		t.Parallel()
		test(t, Single(t))
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		test(t, Cluster(t, 3, 0))
	})
}

// Configure changes a setting on each of the servers.
func Configure(t testing.TB, servers []*redistest.Server, name, value string) {
	t.Helper()
	for _, s := range servers {
		if reply := s.Do("CONFIG", "SET", name, value); reply != OK {
			t.Fatalf("CONFIG SET %s on %s: %q", name, s.Addr, reply)
		}
	}
}

// Relayed returns the same single server, reached by its sidecars through a new relay.
func (r *Redis) Relayed() *Redis {
	r.T.Helper()
	relayed := *r
	relayed.Relay = redistest.StartRelay(r.T, r.Addr)
	relayed.Addr = relayed.Relay.Addr
	return &relayed
}

// Start runs a sidecar in the test's process.
func (r *Redis) Start(flags ...string) *Sidecar {
	r.T.Helper()
	return Start(r.T, r.Addr, flags...)
}

// StartMany runs n sidecars with the same flags.
func (r *Redis) StartMany(n int, flags ...string) (fleet Fleet) {
	r.T.Helper()
	for range n {
		fleet = append(fleet, r.Start(flags...))
	}
	return fleet
}

// Spawn runs a sidecar in a process of its own.
func (r *Redis) Spawn(flags ...string) *Process {
	r.T.Helper()
	return Spawn(r.T, r.Addr, flags...)
}

// Owner returns the primary of a key.
func (r *Redis) Owner(key string) *redistest.Server {
	r.T.Helper()
	if r.Cluster != nil {
		return r.Cluster.Owner(key)
	}
	return r.Servers[0]
}

// Do runs a command on the primary of its first argument.
func (r *Redis) Do(args ...string) string {
	r.T.Helper()
	return r.Owner(args[min(1, len(args)-1)]).Do(args...)
}

// Ask is Do for a command in one line.
func (r *Redis) Ask(command string) string {
	r.T.Helper()
	return r.Do(redistest.Words(command)...)
}

// Keys returns the names that match a pattern, on all primaries.
func (r *Redis) Keys(pattern string) (names []string) {
	r.T.Helper()
	for _, s := range r.Servers {
		names = append(names, s.Keys(pattern)...)
	}
	return names
}

// Calls returns how often the primaries have run a command, such as "get".
func (r *Redis) Calls(command string) (total int) {
	r.T.Helper()
	for _, s := range r.Servers {
		total += s.Calls(command)
	}
	return total
}

// CallsExcept counts the calls of all other commands, also those inside scripts.
func (r *Redis) CallsExcept(commands ...string) (total int) {
	r.T.Helper()
	for _, s := range r.Servers {
		for name, calls := range s.CallsByName() {
			if !slices.Contains(commands, name) {
				total += calls
			}
		}
	}
	return total
}

// CommandsDuring returns how many commands each primary runs during f, with those
// inside scripts and the one with which it resets the primary's counters.
func (r *Redis) CommandsDuring(f func()) (each []int) {
	r.T.Helper()
	for _, s := range r.Servers {
		s.Do("CONFIG", "RESETSTAT")
	}
	f()
	for _, s := range r.Servers {
		each = append(each, s.Info("stats", "total_commands_processed"))
	}
	return each
}

// AwaitBlocked waits until exactly n clients of the servers are in a blocking command.
func AwaitBlocked(t testing.TB, n int, servers ...*redistest.Server) {
	t.Helper()
	redistest.Eventually(t, strconv.Itoa(n)+" blocked clients", func() bool { return Blocked(servers...) == n })
}

// Blocked returns how many clients of the servers are in a blocking command.
func Blocked(servers ...*redistest.Server) (n int) {
	for _, s := range servers {
		n += s.Info("clients", "blocked_clients")
	}
	return n
}
