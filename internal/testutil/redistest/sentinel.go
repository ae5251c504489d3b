package redistest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// StartReplica runs a replica with the primary's arguments and then args, and
// waits until it is online.
func StartReplica(t testing.TB, primary *Server, args ...string) *Server {
	t.Helper()
	own := []string{"--replicaof", "127.0.0.1", strconv.Itoa(primary.Port)}
	if primary.Password != "" {
		own = append(own, "--masterauth", primary.Password)
	}
	replica := Start(t, slices.Concat(primary.args, own, args)...)
	online := fmt.Sprintf("port=%d,state=online", replica.Port)
	Eventually(t, "the replica to come online", func() bool {
		return replica.inSync() && strings.Contains(primary.Must("INFO", "replication"), online)
	})
	return replica
}

// IsPrimary reports whether the server says that it is not a replica. It may say
// nothing: a sentinel that promotes a server disconnects its clients.
func (s *Server) IsPrimary() bool {
	s.t.Helper()
	info, _ := s.tryDo("INFO", "replication")
	return strings.Contains(info, "role:master")
}

func (s *Server) inSync() bool {
	s.t.Helper()
	return strings.Contains(s.Must("INFO", "replication"), "master_link_status:up")
}

// Sentinels watch one primary under one name.
type Sentinels struct {
	Name    string
	Addrs   []string
	Servers []*Server
}

// StartSentinels runs n sentinels, of which a majority replaces a primary that
// has been silent for a second. password is their own, and may be empty. They
// use TLS if the primary does.
//
// It waits until they know each other and the replicas. Start those first: a
// later one can go unnoticed for ten seconds.
func StartSentinels(t testing.TB, primary *Server, name string, n int, password string) *Sentinels {
	t.Helper()
	Slow(t, "sentinels")
	config := fmt.Sprintf("sentinel monitor %[1]s 127.0.0.1 %[2]d %[3]d\n"+
		"sentinel down-after-milliseconds %[1]s 1000\n"+
		"sentinel failover-timeout %[1]s 2000\n", name, primary.Port, n/2+1)
	if primary.Password != "" {
		config += fmt.Sprintf("sentinel auth-pass %s %q\n", name, primary.Password)
	}
	var args []string
	if password != "" {
		args = append(args, "--requirepass", password)
	}
	for i, arg := range primary.args {
		if strings.HasPrefix(arg, "--tls-") {
			args = append(args, arg, primary.args[i+1])
		}
	}

	s := &Sentinels{Name: name}
	for range n {
		server := start(&Server{t: t, args: args, sentinel: config})
		s.Servers, s.Addrs = append(s.Servers, server), append(s.Addrs, server.Addr)
	}
	replicas := strings.Count(primary.Must("INFO", "replication"), "state=online")
	for _, server := range s.Servers {
		Eventually(t, "the sentinels to know each other and the replicas", func() bool {
			return strings.Count(server.Must("SENTINEL", "SENTINELS", name), Bulk("flags")+Bulk("sentinel")) == n-1 &&
				strings.Count(server.Must("SENTINEL", "REPLICAS", name), Bulk("master-link-status")+Bulk("ok")) == replicas
		})
	}
	return s
}

// Primary returns the address that the first running sentinel gives.
func (s *Sentinels) Primary() string {
	server := firstRunning(s.Servers)
	server.t.Helper()
	return strings.Join(Bulks(server.Must("SENTINEL", "GET-MASTER-ADDR-BY-NAME", s.Name)), ":")
}

// Failover makes the first running sentinel promote a replica, and waits until
// it names the new primary. The old one takes writes for some seconds more.
func (s *Sentinels) Failover() {
	server := firstRunning(s.Servers)
	server.t.Helper()
	old := s.Primary()
	Eventually(server.t, "the sentinel to start a failover", func() bool {
		return server.Do("SENTINEL", "FAILOVER", s.Name) == "+OK\r\n"
	})
	Eventually(server.t, "the sentinel to name another primary", func() bool { return s.Primary() != old })
}

// running returns the servers that are neither stopped nor frozen.
func running(servers []*Server) []*Server {
	return slices.DeleteFunc(slices.Clone(servers), func(s *Server) bool { return s.process == nil || s.frozen })
}

func firstRunning(servers []*Server) *Server {
	up := running(servers)
	if len(up) == 0 {
		servers[0].t.Fatal("every server is stopped or frozen")
	}
	return up[0]
}
