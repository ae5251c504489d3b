package topology

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"testing"
	"time"

	"heatsink/internal/redis/upstream"
	"heatsink/internal/testutil/redistest"
)

const firstIP, secondIP = "127.0.0.1", "127.0.0.2"

// A name has one address for each of two servers, and leads to the first at the start.
type name struct {
	*Topology
	t       *testing.T
	answers [][]string // given in turn; nil for a failure
	asked   int
}

func startName(t *testing.T, first, second *redistest.Server) *name {
	t.Helper()
	relay, _ := redistest.StartRelayPair(t, first.Addr, second.Addr)
	_, port, _ := net.SplitHostPort(relay.Addr)
	n := &name{t: t, answers: [][]string{{firstIP}}}
	n.Topology, _ = byHand(t, Config{Address: "redis.test:" + port, LookupHost: n.lookUp})
	return n
}

func (n *name) lookUp(context.Context, string) ([]string, error) {
	n.asked++
	if ips := n.answers[n.asked%len(n.answers)]; ips != nil {
		return ips, nil
	}
	return nil, errors.New("the name server is down")
}

// answer changes what the name leads to, and has the topology look.
func (n *name) answer(answers ...[]string) {
	n.answers = answers
	_ = n.look(n.t.Context()) // a server or the name server may be down
}

// expectOn fails unless both the Node and the topology's own questions reach server.
func (n *name) expectOn(server *redistest.Server) {
	n.t.Helper()
	key := "on" + strconv.Itoa(server.Port)
	probe, err := n.Map().Shard(0).Primary.OpenProbe(n.t.Context())
	if err != nil {
		n.t.Fatal(err)
	}
	defer probe.Close()
	info, _, err := askProbe(n.t.Context(), probe, "INFO", "server")
	if port := infoField(info.String(), "tcp_port"); err != nil || port != strconv.Itoa(server.Port) {
		n.t.Fatalf("the Node is on port %s (%v), want %d", port, err, server.Port)
	}
	if server.Do("SET", key, "")[0] == '-' {
		return // a replica
	}
	if found, err := n.Exists(n.t.Context(), key); !found {
		n.t.Fatalf("the topology asks another server: %v", err)
	}
}

func TestANameThatLeadsToAnotherPrimaryIsFollowed(t *testing.T) {
	t.Parallel()
	for fate, suffer := range map[string]func(*redistest.Server){
		"alive":   func(*redistest.Server) {},
		"hanging": (*redistest.Server).Freeze,
		"dead":    (*redistest.Server).Stop,
	} {
		t.Run(fate, func(t *testing.T) {
			first, second := redistest.Start(t), redistest.Start(t)
			n := startName(t, first, second)
			n.expectOn(first)
			node := n.Map().Shard(0).Primary
			suffer(first)
			n.answer([]string{secondIP})
			n.expectOn(second)
			if !node.Retired() {
				t.Error("the old server's connections stay")
			}
		})
	}
}

func TestTheAddressInUseStaysWithoutAReasonToLeave(t *testing.T) {
	t.Parallel()
	primary, other := redistest.Start(t), redistest.Start(t)
	replica, otherReplica := redistest.StartReplica(t, primary), redistest.StartReplica(t, primary)
	for why, c := range map[string]struct {
		first, second *redistest.Server
		answers       [][]string
	}{
		"it is among the answers":       {primary, other, [][]string{{secondIP, firstIP}}},
		"the answers take turns":        {primary, other, [][]string{{secondIP}, {firstIP}}},
		"the name server fails":         {primary, other, [][]string{nil}},
		"nothing is at the new address": {primary, other, [][]string{{"127.0.0.3"}}},
		"the new one is a replica":      {primary, replica, [][]string{{secondIP}}},
		"it is a reader endpoint":       {replica, otherReplica, [][]string{{secondIP}}},
		"it is the same server":         {primary, primary, [][]string{{secondIP}}},
	} {
		t.Run(why, func(t *testing.T) {
			n := startName(t, c.first, c.second)
			node := connected(t, n.Topology)
			for range 2 {
				n.answer(c.answers...)
				n.expectOn(c.first)
				expectServing(t, node)
			}
		})
	}
}

func TestAReaderEndpointIsFollowedWhenItsReplicaDies(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	first, second := redistest.StartReplica(t, primary), redistest.StartReplica(t, primary)
	n := startName(t, first, second)
	n.expectOn(first)
	first.Stop()
	redistest.Eventually(t, "the move", func() bool {
		n.answer([]string{secondIP})
		return hostOf(n.plain.current.Load().target) == secondIP
	})
	n.expectOn(second)
}

func TestARestartKeepsTheNodeWhoseClientsWaitedForIt(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	top, _ := byHand(t, Config{Address: server.Addr, Options: upstream.Options{ConnectTimeout: 10 * time.Second}})
	node := connected(t, top)
	ctx, stop := context.WithCancel(t.Context())
	var breaking sync.WaitGroup
	defer breaking.Wait()
	defer stop()
	breaking.Go(func() { upstream.NewBreaker(node).Run(ctx, func(error) {}) })
	server.Stop()
	redistest.Eventually(t, "the outage", func() bool { return node.Down() != nil })
	server.Restart()
	redistest.Eventually(t, "its end", func() bool { return node.Down() == nil })
	if connected(t, top) != node || node.Retired() {
		t.Error("the Node was replaced")
	}
}

func TestTLSVerifiesTheNameWhicheverAddressAnswers(t *testing.T) {
	t.Parallel()
	certs := redistest.Certificates(t)
	server := redistest.Start(t, certs.Args()...)
	config := func(host string) Config {
		return Config{
			Address: host + ":" + strconv.Itoa(server.Port), Options: upstream.Options{TLS: certs.ClientConfig},
			LookupHost: func(context.Context, string) ([]string, error) { return []string{"::1", firstIP}, nil },
		}
	}
	top, _ := byHand(t, config("localhost"))
	connected(t, top)
	if _, err := New(config("other.test")).Await(t.Context()); err == nil {
		t.Error("a certificate for the address was taken for one for the name")
	}
}
