// Package peer is Redis nodes that a test speaks for, so that it can force a schedule.
//
// A Node answers handshakes and the topology's questions by itself. Every other command waits
// for the test to Expect it, and one that is never expected fails the test. Commands are
// written as words with spaces between them. Only the test's goroutine may call anything here.
package peer

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
)

// Patience is how long a test waits for what should happen at once.
const Patience = 5 * time.Second

// OK is the reply.
const OK = "+OK\r\n"

// Bulk returns a bulk string.
func Bulk(text string) string { return fmt.Sprintf("$%d\r\n%s\r\n", len(text), text) }

// Invalidate returns the push that announces a change to key.
func Invalidate(key string) string { return ">2\r\n" + Bulk("invalidate") + "*1\r\n" + Bulk(key) }

// Await waits until done.
func Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	if !poll(done) {
		t.Fatalf("timed out waiting for %s", what)
	}
}

func poll(done func() bool) bool {
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(200 * time.Microsecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// Node is one server.
type Node struct {
	Addr string

	t        testing.TB
	listener net.Listener
	slots    string // the reply to CLUSTER SLOTS, or "" outside a cluster
	running  sync.WaitGroup

	mu    sync.Mutex // also guards the Conns
	conns []*Conn
}

// Single starts a server that is in no cluster. Start it before its clients, so that it ends after them.
func Single(t testing.TB) *Node {
	t.Helper()
	n := listen(t)
	n.running.Go(n.accept)
	return n
}

// Cluster starts two primaries. The second has the slot of the key "b", and the first has the rest
// and gets the commands without keys.
func Cluster(t testing.TB) (a, b *Node) {
	t.Helper()
	if a, b = listen(t), listen(t); a.Addr > b.Addr { // the Map is sorted by address
		a, b = b, a
	}
	slot := topology.Slot([]byte("b"))
	a.slots = "*3\r\n" + a.span(0, slot-1) + b.span(slot, slot) + a.span(slot+1, topology.Slots-1)
	b.slots = a.slots
	a.running.Go(a.accept)
	b.running.Go(b.accept)
	return a, b
}

func listen(t testing.TB) *Node {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	n := &Node{Addr: listener.Addr().String(), t: t, listener: listener}
	t.Cleanup(n.stop)
	return n
}

func (n *Node) span(first, last int) string {
	host, port, _ := net.SplitHostPort(n.Addr)
	return fmt.Sprintf("*3\r\n:%d\r\n:%d\r\n*2\r\n%s:%s\r\n", first, last, Bulk(host), port)
}

func (n *Node) accept() {
	for {
		socket, err := n.listener.Accept()
		if err != nil {
			return
		}
		c := &Conn{node: n, socket: socket}
		n.mu.Lock()
		n.conns = append(n.conns, c)
		n.mu.Unlock()
		n.running.Go(c.serve)
	}
}

// stop reads each connection to its end, so that no command goes unseen.
func (n *Node) stop() {
	n.listener.Close()
	if !n.t.Failed() && !poll(func() bool { return n.find(func(c *Conn) bool { return !c.ended }) == nil }) {
		n.t.Error("a connection to Redis was left open")
	}
	n.find(func(c *Conn) bool {
		c.socket.Close()
		return false
	})
	n.running.Wait()
	if left := n.Unexpected(); len(left) > 0 {
		n.t.Errorf("Redis also got %.80q", left)
	}
}

func (n *Node) find(fits func(*Conn) bool) *Conn {
	n.mu.Lock()
	defer n.mu.Unlock()
	if i := slices.IndexFunc(n.conns, fits); i >= 0 {
		return n.conns[i]
	}
	return nil
}

// Topology returns one that has recognised the node. It does not Run, so only redirects change its Map.
func (n *Node) Topology() *topology.Topology {
	n.t.Helper()
	nodes := topology.New(topology.Config{Address: n.Addr, Options: upstream.Options{ConnectTimeout: Patience}})
	if _, err := nodes.Await(n.t.Context()); err != nil {
		n.t.Fatal(err)
	}
	n.t.Cleanup(func() { // with a context that has ended, Run only closes its connections
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		nodes.Run(ctx)
	})
	return nodes
}

// Moved returns the redirect that gives the slot of key to n.
func (n *Node) Moved(key string) string {
	return fmt.Sprintf("-MOVED %d %s\r\n", topology.Slot([]byte(key)), n.Addr)
}

// Ask returns the redirect that sends one command on key to n.
func (n *Node) Ask(key string) string { return strings.Replace(n.Moved(key), "MOVED", "ASK", 1) }

// Expect waits until commands are the next on one of the node's connections.
func (n *Node) Expect(commands ...string) *Exchange {
	n.t.Helper()
	e := new(Exchange)
	take := func(c *Conn) bool {
		if len(c.unexpected) < len(commands) {
			return false
		}
		next := c.unexpected[:len(commands)]
		if !slices.EqualFunc(next, commands, func(got *call, want string) bool { return got.command == want }) {
			return false
		}
		e.Conn, e.calls, c.unexpected = c, next, c.unexpected[len(next):]
		return true
	}
	if !poll(func() bool { return n.find(take) != nil }) {
		n.t.Fatalf("Redis got %.80q, want %.80q on one connection", n.Unexpected(), commands)
	}
	return e
}

// Unexpected returns the commands that have arrived, and that Expect has not taken.
func (n *Node) Unexpected() (commands []string) {
	n.find(func(c *Conn) bool {
		for _, k := range c.unexpected {
			commands = append(commands, k.command)
		}
		return false
	})
	return commands
}

// AwaitPartial waits until a connection is in the middle of an argument of size bytes.
func (n *Node) AwaitPartial(size int) {
	n.t.Helper()
	Await(n.t, "the start of a long argument", func() bool { return n.find(func(c *Conn) bool { return c.reading == size }) != nil })
}
