package pusher

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"heatsink/internal/control/events"
	"heatsink/internal/control/items"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/direct"
	"heatsink/internal/redis/script"
	"heatsink/internal/redis/topology"
	"heatsink/internal/testutil/redistest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// recorder is a Sidecar that notes what it is told.
type recorder struct {
	heated map[string]bool
	wiped  int
	sure   bool // of the mode
}

func (*recorder) Counts(Quota) []Count { return nil }
func (*recorder) Describe() Details    { return Details{} }
func (*recorder) Evict([]dbkey.Key)    {}
func (r *recorder) EvictAll()          { r.wiped++ }

func (r *recorder) Heat(keys []Hot) {
	for _, k := range keys {
		r.heated[k.Name] = true
	}
}

func (r *recorder) ModeRead(_ context.Context, sure bool) { r.sure = sure }

func (*recorder) Apply(context.Context, items.Set) {}
func (*recorder) Dropped(items.Kind, []dbkey.Key)  {}

// idle is a Pusher that does not run, so that a test takes its steps one by one.
type idle struct {
	*follower
	*recorder
	t *testing.T
}

func newIdle(t *testing.T, addr, id string) idle {
	r := &recorder{heated: map[string]bool{}}
	p := New(Config{
		Name: "f", ID: id, Sidecar: r, Items: items.NewReplica(r), Events: new(events.Log), Log: zap.NewNop(),
		Redis: direct.Config{Topology: topology.New(topology.Config{Address: addr}), Timeout: 10 * time.Second},
	})
	t.Cleanup(p.store.client.Close)
	return idle{&follower{Pusher: p}, r, t}
}

func (p idle) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// due reports accesses to a key with a threshold of 100, and says whether it must be announced.
func (p idle) due(key string, accesses uint64, window time.Duration) bool {
	p.t.Helper()
	due, err := p.sendCounts(p.t.Context(), []Count{{Key: dbkey.Key{Name: key}, Accesses: accesses, Threshold: 100, Window: window, Hold: time.Hour}})
	p.must(err)
	return len(due) > 0
}

func (p idle) announce(names ...string) {
	p.t.Helper()
	var all []promotion
	for _, name := range names {
		all = append(all, promotion{dbkey.Key{Name: name}, time.Now().Add(time.Hour), "1 0 0"})
	}
	p.must(p.promote(p.t.Context(), all))
}

func numbered(n int) (names []string) {
	for i := range n {
		names = append(names, strconv.Itoa(i))
	}
	return names
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// stopClock makes the count script take the time from the function it returns.
func (p idle) stopClock() (set func(time.Duration)) {
	source := p.store.count.Source
	return func(at time.Duration) {
		clock := fmt.Sprintf("{%d, %d}", 1_000_000+at/time.Second, (at % time.Second).Microseconds())
		p.store.count = script.New(strings.Replace(source, "redis.call('TIME')", clock, 1))
	}
}

func TestTheWindowSlides(t *testing.T) {
	t.Parallel()
	p := newIdle(t, redistest.Start(t).Addr, "a")
	setClock := p.stopClock()
	const ms = time.Millisecond
	for i, step := range []struct {
		at       time.Duration
		key      string
		accesses uint64
		due      bool
	}{
		{900 * ms, "across a second's edge", 60, false},
		{1100 * ms, "across a second's edge", 39, false},
		{1700 * ms, "across a second's edge", 1, true},
		{1800 * ms, "across a second's edge", 500, false}, // once is enough
		{32000 * ms, "across a second's edge", 100, true}, // until it must be renewed

		{40000 * ms, "steady", 45, false},
		{40500 * ms, "steady", 45, false},
		{41000 * ms, "steady", 45, false},
		{41500 * ms, "steady", 45, false},

		{50000 * ms, "clock set back", 99, false},
		{45000 * ms, "clock set back", 99, false},
		{45100 * ms, "clock set back", 1, true},
	} {
		setClock(step.at)
		expect(t, fmt.Sprint("step ", i), p.due(step.key, step.accesses, time.Second), step.due)
	}
}

func TestWhatIsStoredIsBounded(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	p := newIdle(t, redis.Addr, "a")
	var counts []Count
	for _, name := range numbered(maxCounts + 1000) {
		if counts = append(counts, Count{Key: dbkey.Key{Name: name}, Accesses: 1, Threshold: 100, Window: time.Hour}); len(counts) == 32 {
			_, err := p.sendCounts(t.Context(), counts)
			p.must(err)
			counts = nil
		}
	}
	p.announce(numbered(maxHistory + 1000)...)

	hash, ends, top := p.store.shard(0)
	for table, limit := range map[table]int{
		hash: maxCounts, ends: maxCounts, top: topSize, p.store.hot: MaxHot, p.store.history: maxHistory, p.store.historyDetails: maxHistory,
	} {
		size := map[string]string{"hash": "HLEN", "zset": "ZCARD"}[table.kind]
		expect(t, table.name, redis.Do(size, table.name), fmt.Sprintf(":%d\r\n", limit))
		expect(t, table.name+" never expires", redis.Do("TTL", table.name) == ":-1\r\n", false)
	}
	past, err := p.History(t.Context(), time.Hour)
	p.must(err)
	expect(t, "keys read from the history", len(past), maxHistory)
}

func TestAGapInTheMessagesIsFilledFromTheStore(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	sender, p := newIdle(t, redis.Addr, "a"), newIdle(t, redis.Addr, "b")
	p.must(p.catchUp(t.Context()))
	listener := redistest.Dial(t, redis.Addr)
	listener.Do("SUBSCRIBE", p.store.channel)
	next := func() string { return strings.Split(listener.Read(), "\r\n")[6] }

	sender.announce("first")
	p.receive(t.Context(), next())
	expect(t, "a message in its turn is followed", p.heated["first"] && p.check == nil, true)

	sender.announce("lost")
	sender.announce("third")
	next()
	p.receive(t.Context(), next())
	expect(t, "a reading is planned", p.check != nil, true)
	p.must(p.catchUp(t.Context()))
	expect(t, "both keys are hot", p.heated["lost"] && p.heated["third"], true)
	expect(t, "caches ended with no eviction missed", p.wiped, 0)

	sender.must(sender.Pusher.Evict(t.Context(), []dbkey.Key{{Name: "first"}}))
	p.must(p.catchUp(t.Context()))
	expect(t, "caches ended with one missed", p.wiped, 1)
}

func TestAKeyIsAnnouncedEvenIfTheHistoryIsBroken(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	p := newIdle(t, redis.Addr, "a")
	redis.Do("SET", p.store.history.name, "not a sorted set")
	err := p.promote(t.Context(), []promotion{{dbkey.Key{Name: "k"}, time.Now().Add(time.Hour), "1 0 0"}})
	expect(t, "it fails, having told the fleet", err != nil && redis.Calls("publish") == 1, true)
	p.announce("k")
}

func TestAPeerThatHasGoneSilentIsNotListed(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := newIdle(t, redis.Addr, "a"), newIdle(t, redis.Addr, "b")
	a.must(a.beat(t.Context()))
	b.must(b.beat(t.Context()))
	expect(t, "peers", b.Stats().FleetPeers, 2)
	redis.Do("ZINCRBY", a.store.peers.name, "-60000", "a")
	peers, err := b.Peers(t.Context())
	b.must(err)
	expect(t, "only b is listed", len(peers) == 1 && peers[0].ID == "b", true)
	b.must(b.beat(t.Context()))
	expect(t, "details kept", redis.Do("HLEN", a.store.peerDetails.name), ":1\r\n")
}

func TestALargerFleetSpeaksLess(t *testing.T) {
	for peers, want := range map[int]Pace{
		0:      {100 * time.Millisecond, time.Second, Quota{32, 1.0 / 64}},
		100:    {250 * time.Millisecond, time.Second, Quota{20, 1.0 / 400}},
		1000:   {time.Second, 5 * time.Second, Quota{8, 1.0 / 4000}},
		10_000: {time.Second, 30 * time.Second, Quota{4, 1.0 / 40000}},
	} {
		expect(t, fmt.Sprint(peers, " peers"), PaceFor(peers), want)
	}
}
