package counter

import (
	"slices"
	"testing"

	"go.uber.org/zap"

	"heatsink/internal/redistest"
	"heatsink/internal/rules"
	"heatsink/internal/script"
	"heatsink/internal/topology"
)

// stalling is a Runner that calls before ahead of each command.
type stalling struct {
	conn   *redistest.Conn
	before func(args []string)
}

func (s *stalling) Do(commands ...[]string) (replies [][]byte, err error) {
	for _, args := range commands {
		s.before(args)
		replies = append(replies, []byte(s.conn.Do(args...)))
	}
	return replies, nil
}

// The schedule:
//
//  1. A gathers all 100 units for a take of 95, and stalls.
//  2. Its hold ends. B opens buckets, and sells 10 from one.
//  3. A's take reaches the key, which still says 100.
func TestATakeThatOutlastsItsHoldGathersAgain(t *testing.T) {
	server, k := redistest.Start(t), key{name: "n"}
	server.Do("SET", "n", "100")
	b := ledger{&stalling{redistest.Dial(t, server.Addr), func([]string) {}}, k, new(rules.Policy), new(counts)}
	openBuckets := func() *record {
		r, err := b.open(2, true, func() []string { return []string{"a", "b"} })
		if err != nil {
			t.Fatal(err)
		}
		return r
	}
	openBuckets()

	var gathered, stalled bool
	a := &stalling{redistest.Dial(t, server.Addr), func(args []string) {
		gathered = gathered || args[0] == "DEL"
		if gathered && !stalled && slices.Contains(args, script.SHA([]byte(takeScript.Source))) {
			stalled = true
			server.Do("DEL", k.recordName())
			if sold, err := call(takeBucketScript, openBuckets().subKey(0), "0", "50", "10").Run(b.runner); err != nil || script.Elements(sold)[1].Int() != 1 {
				t.Fatalf("B got %q, %v", sold.Raw, err)
			}
		}
	}}
	set, _ := rules.NewSet(rules.Policy{}, nil)
	c := New(Config{
		Own: func(int) rules.Runner { return a }, Rules: func() *rules.Set { return set }, Log: zap.NewNop(),
		Topology: topology.New(topology.Config{Address: server.Addr}),
	})
	take := &op{n: 95}
	c.sell(queueID{a, k}, []*op{take})
	if left := server.Do("GET", "n"); !stalled || string(take.reply) != ":0\r\n" || left != redistest.Bulk("90") {
		t.Fatalf("stalled: %v; the take got %q, and left %q", stalled, take.reply, left)
	}
}
