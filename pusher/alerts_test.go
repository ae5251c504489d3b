package pusher

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
	"heatsink/internal/testutil/redistest"
)

// A watch is a fleet whose sidecars report by hand, on a clock that the test moves.
type watch struct {
	t      *testing.T
	redis  *redistest.Server
	now    time.Duration
	source string
	told   []string // what the sidecars would send, such as "a starts k"
	latest Incident // that was told
}

type watcher struct {
	*watch
	idle   idle
	ledger *Ledger
	known  []Incident
	closed []string
}

func newWatch(t *testing.T) (w *watch, a, b, c *watcher) {
	t.Parallel()
	w = &watch{t: t, redis: redistest.Start(t), source: load("alerts").Source}
	join := func(id string) *watcher {
		p := newIdle(t, w.redis.Addr, id)
		p.problems[following] = "" // or its calls would be cut short
		return &watcher{watch: w, idle: p, ledger: p.NewLedger()}
	}
	return w, join("a"), join("b"), join("c")
}

// ask reports one rate for each of the keys, under a threshold of 5,000.
func (s *watcher) ask(leaving bool, rate int, keys ...string) []Incident {
	s.t.Helper()
	clock := fmt.Sprintf("{%d, %d}", 1_700_000_000+s.now/time.Second, (s.now % time.Second).Microseconds())
	s.ledger.script = script.New(strings.Replace(s.source, "redis.call('TIME')", clock, 1))
	report := AlertReport{
		AlertPolicy: AlertPolicy{Threshold: 5000, Lasting: 0.75, Calm: 5 * time.Second, MaxOpen: 2},
		NewID:       func(*dbkey.Key) string { return fmt.Sprintf("%x", rand.Uint64()) },
		Known:       s.known, Closed: s.closed, Leaving: leaving,
	}
	for _, key := range keys {
		report.Rates = append(report.Rates, Rate{dbkey.Key{Name: key}, rate})
	}
	listed, err := s.ledger.Report(s.t.Context(), report)
	s.idle.must(err)
	return listed
}

func (s *watcher) follow(listed []Incident) {
	before, id := fmt.Sprint(s.known), s.idle.cfg.ID
	s.known = nil
	for _, o := range listed {
		if o.Ended != "" {
			s.told, s.latest = append(s.told, fmt.Sprint(id, " ends ", o.Key.Name, ": ", o.Ended)), o
			continue
		}
		if s.known = append(s.known, o); o.Sender == id && !strings.Contains(before, o.ID) {
			s.told, s.latest = append(s.told, id+" starts "+o.Key.Name), o
		}
	}
}

// play has each sidecar in turn report a rate of the key k, at the usual pace.
func (w *watch) play(length time.Duration, rate int, sidecars ...*watcher) {
	for end := w.now + length; w.now < end; w.now += 400 * time.Millisecond {
		for _, s := range sidecars {
			s.follow(s.ask(false, rate, "k"))
		}
	}
}

func (w *watch) expectTold(want string) {
	w.t.Helper()
	expect(w.t, "told", strings.Join(w.told, ", "), want)
	w.told = nil
}

func TestAKeyThatHoversAboutTheThresholdInSumIsOneIncident(t *testing.T) {
	w, a, b, c := newWatch(t)
	w.play(4*time.Second, 1666, a, b, c)
	w.expectTold("")
	w.play(time.Second, 2000, a, b, c)
	w.expectTold("c starts k")
	start := w.latest
	w.play(6*time.Second, 1300, a, b, c)
	w.play(4*time.Second, 0, a, b, c)
	w.play(2*time.Second, 3000, a, b, c)
	w.expectTold("")
	w.play(10*time.Second, 1200, a, b, c)
	w.expectTold("c ends k: calm")
	expect(t, "id", w.latest.ID, start.ID)
	expect(t, "peak", w.latest.Peak, 9000)
	expect(t, "duration", w.latest.Lasted.Round(time.Second), 13*time.Second)
	expect(t, "one is open", a.ledger.AnyOpen(), false)
}

func TestASidecarCountsOnceHoweverOftenItReports(t *testing.T) {
	w, a, _, _ := newWatch(t)
	w.play(2*time.Second, 4999, a, a, a)
	a.ledger.failed = true
	expect(t, "rates sent after a failure", len(a.ledger.request(AlertReport{Rates: []Rate{{}}, NewID: func(*dbkey.Key) string { return "" }}).Rates), 0)
	w.expectTold("")
}

func TestASidecarThatNeverSawTheKeyEndsTheIncidentOfOneThatDied(t *testing.T) {
	w, a, b, c := newWatch(t)
	w.play(time.Second, 6000, a)
	w.expectTold("a starts k")
	expect(t, "b knows before its beat", b.ledger.AnyOpen(), false)
	b.idle.must(b.idle.beat(t.Context()))
	expect(t, "b knows after it", b.ledger.AnyOpen(), true)
	for _, table := range []table{a.ledger.sums, a.ledger.ends, a.ledger.open, a.ledger.watches} {
		expect(t, table.name+" expires", redistest.Number(t, w.redis.Do("TTL", table.name)) > 0, true)
	}

	w.play(10*time.Second, 0, b, c)
	w.expectTold("b ends k: calm")
	b.idle.must(b.idle.beat(t.Context()))
	expect(t, "one is open", b.ledger.AnyOpen(), false)
}

func TestOnlyTheLastSidecarToStopEndsAnIncident(t *testing.T) {
	w, a, b, _ := newWatch(t)
	w.play(time.Second, 6000, a, b)
	a.follow(a.ask(true, 0))
	w.expectTold("a starts k")
	b.follow(b.ask(true, 0))
	w.expectTold("b ends k: stopped")
}

func TestAnIncidentOutlastsAFlushDamageAndAnOutage(t *testing.T) {
	w, a, b, _ := newWatch(t)
	w.play(time.Second, 3000, b, a)
	w.expectTold("a starts k")
	id := w.latest.ID
	for _, fault := range []func(){
		func() { w.redis.Do("FLUSHALL") },
		func() { w.redis.Do("HSET", a.ledger.open.name, "ledger", `{"at": 1, "born": "1", "open": {"x": 5}}`) },
		func() { w.now += time.Minute },
	} {
		fault()
		w.play(time.Second, 3000, b, a)
		w.expectTold("")
	}
	w.play(6*time.Second, 0, b, a)
	w.expectTold("a ends k: calm")
	expect(t, "id", w.latest.ID, id)
}

func TestAnEndWhoseReplyWasLostIsGivenAgain(t *testing.T) {
	w, a, b, _ := newWatch(t)
	w.play(time.Second, 6000, a, b)
	for a.ask(false, 0)[0].Ended == "" {
		w.now += 400 * time.Millisecond
	}
	w.play(time.Second, 0, b, a)
	w.expectTold("a starts k, a ends k: calm")
}

func TestWhatASidecarDecidedOutOfTouchIsNotToldAgain(t *testing.T) {
	w, a, b, _ := newWatch(t)
	a.known = []Incident{{ID: "1", Key: dbkey.Key{Name: "k"}, Sender: "a", Threshold: 5000, Began: time.Now()}}
	w.play(time.Second, 6000, a, b)
	expect(t, "the fleet's incident", b.known[0].ID, "1")
	a.known, a.closed = nil, []string{"1"}
	w.play(10*time.Second, 0, a, b)
	w.expectTold("")
	expect(t, "open incidents", len(b.known), 0)
}

func TestKeysWithNoRoomShareOneIncident(t *testing.T) {
	_, a, _, _ := newWatch(t)
	names := append([]string{"\xff\x00\"", ""}, numbered(40)...)
	a.follow(a.ask(false, 6000, names...))
	got := map[string]int{}
	for _, o := range a.ask(false, 6000, names...) {
		got[fmt.Sprintf("%t %q", o.Crowd, o.Key.Name)] = o.Peak
	}
	expect(t, "peaks", fmt.Sprint(got), `map[false "":6000 false "\xff\x00\"":6000 true "":30]`)
}
