package direct

import (
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"heatsink/internal/redis/topology"
	"heatsink/internal/testutil/redistest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newClient(t *testing.T, addr string) *Client {
	c := New(Config{Topology: topology.New(topology.Config{Address: addr}), Timeout: 10 * time.Second})
	t.Cleanup(c.Close)
	return c
}

func TestCommandsFollowAMovingSlotAndOutliveAnotherNode(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0, "--cluster-require-full-coverage", "no")
	from, to, other := cluster.Servers[0], cluster.Servers[1], cluster.Servers[2]
	key, elsewhere := cluster.KeyOn(from, "k"), cluster.KeyOn(other, "k")
	runner := newClient(t, cluster.Addr).Runner(t.Context())
	increment := func(want, wantElsewhere string) {
		t.Helper()
		replies, err := runner.Do([]string{"INCR", key}, []string{"INCR", elsewhere})
		if err != nil || string(replies[0]) != want || !strings.HasPrefix(string(replies[1]), wantElsewhere) {
			t.Fatalf("got %q, %v", replies, err)
		}
	}
	increment(":1\r\n", ":1")
	cluster.BeginMove(cluster.Slot(key), to)
	cluster.MoveKeys(cluster.Slot(key))
	increment(":2\r\n", ":2")
	cluster.FinishMove(cluster.Slot(key))
	increment(":3\r\n", ":3")
	other.Stop()
	increment(":4\r\n", "-no answer")
}

func TestACommandWhoseReplyIsLostIsNotSentAgain(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	relay := redistest.StartRelay(t, redis.Addr)
	runner := newClient(t, relay.Addr).Runner(t.Context())
	relay.Hold("counter", redistest.ToClient)
	answered := make(chan [][]byte)
	go func() {
		replies, _ := runner.Do([]string{"INCR", "counter"})
		answered <- replies
	}()
	redistest.Eventually(t, "the reply is held", func() bool { return relay.Held("counter") == 1 })
	relay.Cut("counter")
	if replies := <-answered; len(replies) != 1 || !strings.HasPrefix(string(replies[0]), "-no answer") || redis.Calls("incr") != 1 {
		t.Errorf("got %q after %d calls", replies, redis.Calls("incr"))
	}
}
