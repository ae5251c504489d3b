package redistest

import (
	"bytes"
	"errors"
	"io"
	"net"
	"regexp"
	"sync"
	"syscall"
	"testing"
)

// Direction is one way through a Relay.
type Direction uint8

// The directions can be combined with |.
const (
	ToServer Direction = 1 << iota
	ToClient
)

// All is the mark that chooses every connection.
const All = ""

// markWindow is how much of what a dialer sends is searched for marks.
const markWindow = 64 << 10

// invalidation is the RESP3 push for one key, or for a flush.
var invalidation = regexp.MustCompile(`>2\r\n\$10\r\ninvalidate\r\n(_|\*1\r\n\$\d+\r\n.*)\r\n`)

// Relay passes TCP connections on to a server, and breaks them on demand.
//
// Its methods choose connections by a mark: bytes that the dialer has sent
// within its first 64 KiB, such as the client name in a HELLO.
type Relay struct {
	Addr string // dial this in place of the server

	running sync.WaitGroup // one goroutine for each link

	mu      sync.Mutex
	changed sync.Cond // a hold was released, or a link was cut
	links   map[*link]struct{}
	targets []string // taken in turn
	turn    int
	holds   map[*hold]struct{}
	accepts [][]byte // commands, encoded
}

// A link is one relayed connection.
type link struct {
	client, server halfCloser

	// Under Relay.mu.
	sent    []byte    // the start of what the client sent
	waiting Direction // where something has arrived and is being held
	pushes  []byte    // the invalidations that are being held
	cut     bool
}

func (l *link) has(mark string) bool { return bytes.Contains(l.sent, []byte(mark)) }

type hold struct {
	mark      string
	direction Direction // 0 for invalidations alone
}

// StartRelay relays to the server at target until the test ends. While that
// server is down, the relay closes the connections it accepts.
func StartRelay(t testing.TB, target string) *Relay {
	t.Helper()
	return startRelay(t, listen(t), target)
}

// StartRelayPair starts relays on one port of 127.0.0.1 and 127.0.0.2, as if a name had
// two addresses. It skips the test on a system that has no second loopback address.
func StartRelayPair(t testing.TB, firstTarget, secondTarget string) (first, second *Relay) {
	t.Helper()
	Eventually(t, "a port that is free on both addresses", func() bool {
		one := listen(t)
		_, port, _ := net.SplitHostPort(one.Addr().String())
		two, err := net.Listen("tcp", "127.0.0.2:"+port)
		if err == nil {
			first, second = startRelay(t, one, firstTarget), startRelay(t, two, secondTarget)
			return true
		}
		if one.Close(); errors.Is(err, syscall.EADDRNOTAVAIL) {
			t.Skip(err)
		}
		return false
	})
	return first, second
}

func startRelay(t testing.TB, listener net.Listener, target string) *Relay {
	r := &Relay{
		Addr:    listener.Addr().String(),
		targets: []string{target},
		links:   map[*link]struct{}{},
		holds:   map[*hold]struct{}{},
	}
	r.changed.L = &r.mu

	var accepting sync.WaitGroup
	accepting.Go(func() { r.accept(listener) })
	t.Cleanup(func() {
		listener.Close()
		accepting.Wait()
		r.Cut(All)
		r.running.Wait()
	})
	return r
}

// PointAt sends later connections to these servers in turn, as a TCP proxy does.
// The ones that are open stay where they are.
func (r *Relay) PointAt(targets ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.targets = targets
}

// Accept makes the server seem to have these commands, as a later or a managed one does.
// Each that arrives in one piece is passed on as a command that only answers OK.
func (r *Relay) Accept(commands ...[]string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, args := range commands {
		r.accepts = append(r.accepts, []byte(Encode(args...)))
	}
}

func (r *Relay) nextTarget() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.turn++
	return r.targets[r.turn%len(r.targets)]
}

// Cut closes both ends of the chosen connections, drops whatever is held on
// them, and returns how many there were. New connections are still accepted.
func (r *Relay) Cut(mark string) int {
	return r.count(mark, func(l *link) bool {
		r.cutLocked(l)
		return true
	})
}

// Hold delays all that travels in one direction of the chosen connections, a
// close included, until release is called. It also applies to connections that
// are made or marked later, starting with the write that carries the mark.
func (r *Relay) Hold(mark string, direction Direction) (release func()) {
	h := &hold{mark, direction}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holds[h] = struct{}{}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.holds, h)
		r.changed.Broadcast()
	}
}

// HoldInvalidations delays the invalidations on the chosen connections, and lets replies
// pass them. No network does that: a reply then no longer shows that all changes before
// it have been announced. Each must arrive in one piece, and name a key without a newline.
func (r *Relay) HoldInvalidations(mark string) (release func()) {
	end := r.Hold(mark, 0)
	return func() {
		end()
		r.count(mark, func(l *link) bool {
			if len(l.pushes) > 0 && !r.holdsInvalidationsLocked(l) {
				_, _ = l.client.Write(l.pushes) // if this fails, so does a pump
				l.pushes = nil
			}
			return true
		})
	}
}

// BlackHole makes the chosen connections, later ones too, look like a dead
// network: open and silent. After heal they catch up, as TCP would.
func (r *Relay) BlackHole(mark string) (heal func()) {
	return r.Hold(mark, ToServer|ToClient)
}

// Open returns how many of the chosen connections are open.
func (r *Relay) Open(mark string) int {
	return r.count(mark, func(*link) bool { return true })
}

// Held returns on how many of the chosen connections something waits for a
// release, so that a test can tell when it has forced the schedule it wants.
func (r *Relay) Held(mark string) int {
	return r.count(mark, func(l *link) bool { return l.waiting != 0 || len(l.pushes) > 0 })
}

// count visits the chosen links under r.mu, and counts those that visit accepts.
func (r *Relay) count(mark string, visit func(*link) bool) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := 0
	for l := range r.links {
		if l.has(mark) && visit(l) {
			n++
		}
	}
	return n
}

func (r *Relay) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		server, err := dialSocket(r.nextTarget())
		if err != nil {
			client.Close()
			continue
		}
		l := &link{client: client.(halfCloser), server: server}
		r.mu.Lock()
		r.links[l] = struct{}{}
		r.mu.Unlock()
		r.running.Go(func() { r.serve(l) })
	}
}

// serve relays both directions of l until the server's side has ended.
func (r *Relay) serve(l *link) {
	var requests sync.WaitGroup
	requests.Go(func() {
		// A client that has only finished sending still expects its replies.
		if err := r.pump(l, ToServer, l.client, l.server); errors.Is(err, io.EOF) {
			_ = l.server.CloseWrite() // if this fails, so does the other pump
		} else if err != nil {
			r.cut(l)
		}
	})
	_ = r.pump(l, ToClient, l.server, l.client) // however it ends, the link is over
	r.cut(l)
	requests.Wait()
}

// pump copies one direction, and returns the error that ended reading. If
// writing fails it returns nil: the peer's last words may still be on their way
// in the other direction.
func (r *Relay) pump(l *link, direction Direction, from io.Reader, to io.Writer) error {
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		data := r.admit(l, direction, buf[:n])
		if err != nil {
			return err
		}
		if _, err := to.Write(data); err != nil {
			return nil
		}
	}
}

// admit notes what has arrived on l and returns what to pass on, when that may.
func (r *Relay) admit(l *link, direction Direction, data []byte) []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	if direction == ToServer {
		l.sent = append(l.sent, data[:min(len(data), markWindow-len(l.sent))]...)
		for _, command := range r.accepts {
			data = bytes.ReplaceAll(data, command, []byte(Encode("CLIENT", "SETNAME", "")))
		}
	}
	l.waiting |= direction
	for !l.cut && r.heldLocked(l, direction) {
		r.changed.Wait()
	}
	l.waiting &^= direction
	if direction == ToClient && r.holdsInvalidationsLocked(l) {
		data = invalidation.ReplaceAllFunc(data, func(push []byte) []byte {
			l.pushes = append(l.pushes, push...)
			return nil
		})
	}
	return data
}

func (r *Relay) holdsInvalidationsLocked(l *link) bool {
	for h := range r.holds {
		if h.direction == 0 && l.has(h.mark) {
			return true
		}
	}
	return false
}

func (r *Relay) heldLocked(l *link, direction Direction) bool {
	for h := range r.holds {
		if h.direction&direction != 0 && l.has(h.mark) {
			return true
		}
	}
	return false
}

func (r *Relay) cut(l *link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cutLocked(l)
}

func (r *Relay) cutLocked(l *link) {
	l.cut = true
	l.client.Close()
	l.server.Close()
	delete(r.links, l)
	r.changed.Broadcast()
}
