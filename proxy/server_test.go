package proxy_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"heatsink/detector"
	"heatsink/internal/config/rules"
	"heatsink/internal/control/events"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/topology"
	"heatsink/internal/testutil/peer"
	"heatsink/localcache"
	"heatsink/proxy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	one, two, three = ":1\r\n", ":2\r\n", ":3\r\n"
	totalBuffer     = 4 << 20 // the least that can be set
)

// sidecar is a Server that caches the keys that start with "hot" from their first read, and no others.
// It also merges those that start with "hotter", and the writes of "hotter:lingering" linger for a minute.
type sidecar struct {
	*proxy.Server
	t     *testing.T
	addr  string
	nodes *topology.Topology
	cache *localcache.Cache
}

func start(t *testing.T, seed *peer.Node) *sidecar {
	t.Helper()
	cold := rules.Policy{Threshold: 1 << 20, Window: time.Minute, Hold: time.Minute, MaxAge: time.Minute, Invalidate: true}
	hot := cold
	hot.Match, hot.Threshold, hot.Cache = "hot*", 1, true
	hotter := hot
	hotter.Match, hotter.Merge = "hotter*", true
	lingering := hotter
	lingering.Match, lingering.Linger = "hotter:lingering", time.Minute
	set, err := rules.NewSet(cold, []rules.Policy{lingering, hotter, hot})
	check(t, err)
	cache, err := localcache.New(1 << 20)
	check(t, err)
	cache.FillWait, cache.WriteWait = peer.Patience, peer.Patience
	t.Cleanup(cache.Close)
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)

	s := &sidecar{t: t, addr: ln.Addr().String(), nodes: seed.Topology(), cache: cache}
	s.Server = proxy.New(proxy.Config{
		Topology: s.nodes, Detector: detector.New(), Cache: cache, Rules: set,
		Events: new(events.Log), Log: zap.NewNop(), Drained: func() {},
		Limits:     resp.Limits{MaxArgs: 1 << 10, MaxBulk: 1 << 30, MaxInline: 1 << 10},
		MaxClients: 8, MaxScopes: 4, ClientBuffer: 16 * totalBuffer, TotalBuffer: totalBuffer,
		ConnectTimeout: peer.Patience, DrainTimeout: time.Second,
	})
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.Run(ctx, ln) })
	t.Cleanup(func() {
		stop()
		running.Wait()
		if stats := s.Stats(); stats.Buffered != 0 || stats.Dedicated != 0 {
			t.Errorf("%d bytes and %d connections are still counted after the last client", stats.Buffered, stats.Dedicated)
		}
	})
	return s
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type client struct {
	t    *testing.T
	conn net.Conn
}

func (s *sidecar) dial() *client {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.addr)
	check(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	conn.SetDeadline(time.Now().Add(2 * peer.Patience))
	return &client{s.t, conn}
}

// send writes commands as one batch.
func (c *client) send(commands ...string) {
	c.t.Helper()
	var batch []byte
	for _, words := range commands {
		batch = resp.AppendCommand(batch, strings.Fields(words)...)
	}
	c.write(batch)
}

func (c *client) write(data []byte) {
	c.t.Helper()
	_, err := c.conn.Write(data)
	check(c.t, err)
}

func (c *client) expect(replies ...string) {
	c.t.Helper()
	want := strings.Join(replies, "")
	got := make([]byte, len(want))
	if n, err := io.ReadFull(c.conn, got); string(got[:n]) != want {
		c.t.Fatalf("the client got %d bytes, %.200q (%v); want %d, %.200q", n, got[:n], err, len(want), want)
	}
}

// rest returns all that comes before the sidecar closes the connection.
func (c *client) rest() string {
	c.t.Helper()
	got, err := io.ReadAll(c.conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("the client is still connected, after %.200q", got)
	}
	return string(got)
}

func (c *client) expectClosed() {
	c.t.Helper()
	if got := c.rest(); got != "" {
		c.t.Fatalf("the client got %.200q, want to be closed", got)
	}
}

// ask has a command go to node and back.
func (c *client) ask(node *peer.Node, command, reply string) {
	c.t.Helper()
	c.send(command)
	node.Expect(command).Reply(reply)
	c.expect(reply)
}
