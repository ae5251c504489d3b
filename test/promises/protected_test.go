package promises

import (
	"context"
	"net"
	"strings"
	"sync"
	"testing"

	"go.uber.org/zap"

	"heatsink/detector"
	"heatsink/internal/config"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
	"heatsink/localcache"
	"heatsink/proxy"
)

// route is the addresses that a proxy sees: of its listener, and of each client's two ends.
type route struct{ bound, from, to string }

var fromAnotherHost = route{"0.0.0.0", "192.0.2.1", "192.0.2.2"}

func tcpAddr(ip string) net.Addr { return &net.TCPAddr{IP: net.ParseIP(ip), Port: 6380} }

// routedListener accepts on loopback, and shows the addresses of a route.
type routedListener struct {
	*net.TCPListener
	route
}

type routedConn struct {
	*net.TCPConn
	route
}

func (l routedListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return routedConn{conn, l.route}, nil
}

func (l routedListener) Addr() net.Addr   { return tcpAddr(l.bound) }
func (c routedConn) RemoteAddr() net.Addr { return tcpAddr(c.from) }
func (c routedConn) LocalAddr() net.Addr  { return tcpAddr(c.to) }

// serveBy runs a proxy to which every client seems to come by a route, and returns its address.
func serveBy(t *testing.T, way route, redis *redistest.Server, flags ...string) string {
	t.Helper()
	cfg, err := config.Load(flags, func(string) (string, bool) { return "", false })
	if err != nil {
		t.Fatal(err)
	}
	cache, err := localcache.New(int64(cfg.CacheSize))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cache.Close)
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	options := upstream.Options{ConnectTimeout: cfg.ConnectTimeout}
	nodes := topology.New(topology.Config{Network: "tcp", Address: redis.Addr, Options: options})
	server := proxy.New(proxy.Config{
		Topology: nodes, ConnectTimeout: cfg.ConnectTimeout, TotalBuffer: cfg.TotalBuffer,
		Detector: detector.New(), Cache: cache, Rules: cfg.Rules, Log: zap.NewNop(), Drained: func() {},
		ProtectedMode: cfg.ProtectedMode,
		Limits:        resp.Limits{MaxArgs: cfg.MaxArgs, MaxBulk: cfg.MaxBulk, MaxInline: cfg.MaxInline},
		MaxClients:    cfg.MaxClients, MaxScopes: cfg.MaxScopes, ClientBuffer: cfg.ClientBuffer,
	})
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { nodes.Run(ctx) })
	running.Go(func() { server.Run(ctx, routedListener{ln, way}) })
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
	return ln.Addr().String()
}

func TestRemoteClientIsRefusedWhileRedisHasNoPassword(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	addr, direct := serveBy(t, fromAnotherHost, redis), redistest.Dial(t, redis.Addr)
	expectDenied := func() {
		t.Helper()
		c := redistest.Dial(t, addr)
		if got := c.Ask("SET k v"); !strings.HasPrefix(got, "-DENIED") {
			t.Fatalf("got %q", got)
		}
		c.ExpectClosed()
	}
	expectDenied()

	direct.Ask("CONFIG SET requirepass secret")
	c := redistest.Dial(t, addr)
	c.SendPipeline("GET k", "AUTH secret", "GET k")
	for _, want := range []string{"-NOAUTH", rig.OK, rig.Null} {
		if got := c.Read(); !strings.HasPrefix(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	}

	direct.Do("CONFIG", "SET", "requirepass", "")
	expectDenied()
}

func TestProtectedModeCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	c := redistest.Dial(t, serveBy(t, fromAnotherHost, redistest.Start(t), "--protected-mode=false"))
	if got := c.Ask("PING"); got != rig.Pong {
		t.Fatalf("got %q", got)
	}
}

func TestAMeshOnLoopbackIsNotLocal(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	for way, want := range map[route]string{
		{"0.0.0.0", "127.0.0.6", "192.0.2.2"}:          "-DENIED",
		{"0.0.0.0", "127.0.0.6", "127.0.0.1"}:          "-DENIED",
		{"0.0.0.0", "127.0.0.1", "192.0.2.2"}:          "-DENIED",
		{"192.0.2.2", "127.0.0.1", "192.0.2.2"}:        "-DENIED",
		{"::", "::6", "::1"}:                           "-DENIED",
		{"::", "::ffff:127.0.0.6", "::ffff:127.0.0.1"}: "-DENIED",
		{"::", "::ffff:127.0.0.1", "::ffff:127.0.0.1"}: rig.Pong,
		{"::", "::1", "::1"}:                           rig.Pong,
		{"0.0.0.0", "127.0.0.1", "127.0.0.1"}:          rig.Pong,
		{"127.0.0.1", "127.0.0.6", "127.0.0.1"}:        rig.Pong,
		{"127.0.0.2", "127.0.0.2", "127.0.0.2"}:        rig.Pong,
	} {
		if got := redistest.Dial(t, serveBy(t, way, redis)).Ask("PING"); !strings.HasPrefix(got, want) {
			t.Errorf("%+v: got %q, want %q", way, got, want)
		}
	}
}
