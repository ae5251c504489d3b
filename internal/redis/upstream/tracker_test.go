package upstream

import (
	"fmt"
	"testing"
	"time"

	"heatsink/internal/redis/session"
)

// heard is a Watcher that passes on what it is told.
type heard struct {
	inbox
	handOvers uint64
}

func (h *heard) Invalidate(key []byte)               { h.inbox <- string(key) }
func (h *heard) InvalidateAll()                      { h.inbox <- "all" }
func (h *heard) Refused(err *RefusedError)           { h.inbox <- err.Error() }
func (h *heard) HandOvers() uint64                   { return h.handOvers }
func (h *heard) SetSynced(n uint64, _ time.Duration) { h.inbox <- fmt.Sprint("synced ", n) }

// runTracker returns a running Tracker, and its Redis.
func runTracker(t *testing.T, version string) (*Tracker, *peer, *heard) {
	t.Helper()
	node, accept := scripted(t, Options{})
	peers := make(chan *peer)
	go func() {
		listener := accept()
		listener.expect("HELLO 3 SETNAME heatsink-listener")
		listener.say(fmt.Sprintf("%%2\r\n$7\r\nversion\r\n$%d\r\n%s\r\n$2\r\nid\r\n:7\r\n", len(version), version))
		listener.expect("CLIENT TRACKING ON")
		listener.say("+OK\r\n")
		peers <- listener
	}()
	h := &heard{inbox: newInbox(), handOvers: 1}
	f, err := node.OpenTracker(t.Context(), session.Scope{}, h)
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = f.Run() }()
	t.Cleanup(f.Close)
	return f, <-peers, h
}

const invalidationOfK = ">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nk\r\n"

func TestABarrierVouchesOnlyIfTheNodeServesItsKey(t *testing.T) {
	f, redis, h := runTracker(t, "7.0.15")
	f.Barrier([]byte("a"), 1, 0)
	if _, first := f.Barrier([]byte("b"), 1, 0); first {
		t.Error("a second barrier for the same hand-over")
	}
	redis.expect("TOUCH a")
	redis.say(invalidationOfK + ":1\r\n")
	h.expect(t, "k", "synced 1")

	h.handOvers = 2
	f.Barrier([]byte("a"), 2, 0)
	redis.expect("TOUCH a")
	redis.say("-MOVED 1 127.0.0.1:1\r\n" + invalidationOfK)
	h.expect(t, "k")
}

func TestASlotThatLeavesWholeEndsEveryEntry(t *testing.T) {
	channel := func(name string) func() string { return func() string { return name } }
	if f, _, _ := runTracker(t, "7.4.2"); !f.HearsOfMove(channel("c")) {
		t.Error("a server that moves keys one by one announces each")
	}

	f, redis, h := runTracker(t, "8.8.0")
	for _, name := range []string{"c", "c", "forbidden"} {
		if f.HearsOfMove(channel(name)) {
			t.Error("it hears before it has subscribed")
		}
	}
	redis.expect("SSUBSCRIBE c")
	redis.expect("SSUBSCRIBE forbidden")
	redis.say(">3\r\n$10\r\nssubscribe\r\n$1\r\nc\r\n:1\r\n-NOPERM no\r\n")
	h.expect(t, "Redis refused SSUBSCRIBE: NOPERM no")
	if !f.HearsOfMove(channel("c")) || f.HearsOfMove(channel("forbidden")) {
		t.Error("it does not go by the replies")
	}
	redis.say(">3\r\n$12\r\nsunsubscribe\r\n$1\r\nc\r\n:0\r\n")
	if h.expect(t, "all"); f.HearsOfMove(channel("c")) {
		t.Error("it still hears of the slot that has left")
	}
}
