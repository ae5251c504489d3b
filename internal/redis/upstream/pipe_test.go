package upstream

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/redcon"
	"go.uber.org/goleak"

	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// peer is a Redis that the test speaks for.
type peer struct {
	t    *testing.T
	conn net.Conn
	in   *redcon.Reader
}

func (p *peer) expect(want string) {
	p.t.Helper()
	p.conn.SetReadDeadline(time.Now().Add(10 * time.Second))
	cmd, err := p.in.ReadCommand()
	var words []string
	for _, arg := range cmd.Args {
		words = append(words, string(arg))
	}
	if got := strings.Join(words, " "); got != want {
		p.t.Errorf("Redis got %q (%v), want %q", got, err, want)
	}
}

func (p *peer) say(data string) { _, _ = p.conn.Write([]byte(data)) }

// scripted returns a node, and a way to take its next connection.
func scripted(t *testing.T, options Options) (*Node, func() *peer) {
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	if options.ConnectTimeout == 0 {
		options.ConnectTimeout = 10 * time.Second
	}
	return NewNode("tcp", ln.Addr().String(), options, new(Counts)), func() *peer {
		conn, _ := ln.Accept()
		t.Cleanup(func() { conn.Close() })
		return &peer{t: t, conn: conn, in: redcon.NewReader(conn)}
	}
}

// runLane returns a running lane, its Redis, and why it ended.
func runLane(t *testing.T, options Options) (*Lane, *peer, <-chan error) {
	t.Helper()
	node, accept := scripted(t, options)
	peers := make(chan *peer)
	go func() {
		p := accept()
		p.expect("HELLO 2 SETNAME heatsink-lane")
		p.say("*0\r\n")
		peers <- p
	}()
	lane, err := node.OpenLane(t.Context(), session.Scope{}, false)
	if err != nil {
		t.Fatal(err)
	}
	lane.Writes = new(inFlight)
	ended := make(chan error, 1)
	go func() { ended <- lane.Run() }()
	t.Cleanup(lane.Close)
	return lane, <-peers, ended
}

// inFlight counts the writes that a lane's rounds have begun and not ended.
type inFlight struct{ atomic.Int32 }

func (f *inFlight) BeginWrite(uint64) { f.Add(1) }
func (f *inFlight) EndWrite(uint64)   { f.Add(-1) }

// inbox is a Receiver that passes on each reply, and "failed".
type inbox chan string

func newInbox() inbox { return make(inbox, 100) }

func (in inbox) Receive(piece resp.Piece) { in <- string(piece.Bytes) }
func (in inbox) Flush()                   {}
func (in inbox) Fail()                    { in <- "failed" }

func (in inbox) expect(t *testing.T, want ...string) {
	t.Helper()
	for _, w := range want {
		select {
		case got := <-in:
			if got != w {
				t.Fatalf("received %q, want %q", got, w)
			}
		case <-time.After(10 * time.Second):
			t.Fatalf("received nothing, want %q", w)
		}
	}
}

func send(t *testing.T, lane *Lane, to inbox, args ...string) {
	t.Helper()
	if err := lane.Send(to, 1, resp.AppendCommand(nil, args...)); err != nil {
		t.Fatal(err)
	}
}

func TestRepliesGoToTheirSendersAndALossToAllWhoWait(t *testing.T) {
	lane, redis, ended := runLane(t, Options{})
	a, b, c := newInbox(), newInbox(), newInbox()
	send(t, lane, a, "GET", "a")
	send(t, lane, b, "GET", "b")
	send(t, lane, c, "GET", "c")
	for _, key := range []string{"a", "b", "c"} {
		redis.expect("GET " + key)
	}
	redis.say(">1\r\n+push\r\n+for a\r\n$9\r\nhal")
	redis.conn.Close()

	a.expect(t, "+for a\r\n")
	b.expect(t, "failed")
	c.expect(t, "failed")
	if <-ended == nil || len(a) > 0 || lane.Ready() || lane.Send(a, 1) == nil {
		t.Fatal("an ended lane is still in use")
	}
}

func TestAReplyNobodyAskedForEndsThePipe(t *testing.T) {
	_, redis, ended := runLane(t, Options{})
	redis.say("+stray\r\n")
	if err := <-ended; !errors.Is(err, errUnasked) {
		t.Fatal(err)
	}
}

func TestASilentPipeStallsAndThenEnds(t *testing.T) {
	lane, _, ended := runLane(t, Options{ReplyTimeout: 30 * time.Second})
	a := newInbox()
	send(t, lane, a, "GET", "a")
	if lane.Tick(0); !lane.Ready() {
		t.Fatal("stalled before a whole tick had passed")
	}
	if lane.Tick(29 * time.Second); lane.Ready() || len(a) > 0 {
		t.Fatal("want it stalled and still waiting")
	}
	lane.Tick(30 * time.Second)
	a.expect(t, "failed")
	if err := <-ended; !errors.Is(err, ErrSilent) {
		t.Fatal(err)
	}
}

func TestAnUnusedPipeIsKeptAliveAndThenClosed(t *testing.T) {
	lane, redis, ended := runLane(t, Options{KeepAlive: time.Second})
	lane.Tick(0)
	lane.Tick(time.Second)
	got := make([]byte, 9)
	if n, _ := redis.conn.Read(got); string(got[:n]) != KeepAlive {
		t.Fatalf("Redis got %q", got[:n])
	}
	lane.Tick(idleLife)
	if err := <-ended; !errors.Is(err, ErrClosed) {
		t.Fatal(err)
	}
}

func TestARefusedHandshakeDoesNotRepeatThePassword(t *testing.T) {
	node, accept := scripted(t, Options{})
	go func() {
		p := accept()
		p.expect("HELLO 3 SETNAME heatsink-lane AUTH ann s3cret")
		p.say("-ERR unknown command 'HELLO', with args beginning with: '3' 'AUTH' 'ann' 's3cret'\r\n")
	}()
	_, err := node.OpenLane(t.Context(), session.Scope{LoggedIn: true, User: "ann", Password: "s3cret", RESP3: true}, false)
	if err == nil || err.Error() != "Redis refused HELLO: ERR unknown command" {
		t.Fatal(err)
	}
}

func TestASilentHandshakeTimesOut(t *testing.T) {
	node, _ := scripted(t, Options{ConnectTimeout: 50 * time.Millisecond})
	if _, err := node.OpenLane(t.Context(), session.Scope{}, false); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
}
