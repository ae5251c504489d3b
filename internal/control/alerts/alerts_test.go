package alerts

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"heatsink/internal/config/rules"
	"heatsink/internal/control/events"
	"heatsink/internal/redis/dbkey"
	"heatsink/pusher"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s:\ngot  %v\nwant %v", what, got, want)
	}
}

// A bench is a running Watcher in a synctest bubble, with its keys, fleet and webhook.
type bench struct {
	*Watcher
	t    *testing.T
	logs *observer.ObservedLogs
	stop func()

	mu       sync.Mutex
	rates    []Rate
	posted   []message
	statuses []int // of the webhook's next replies, after which it takes all; 0 hangs
	reports  []pusher.AlertReport
	answer   func(pusher.AlertReport) ([]pusher.Incident, error)
}

func onBench(t *testing.T, inFleet bool, test func(*bench)) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.InfoLevel)
		b := &bench{t: t, logs: logs, answer: outOfReach}
		cfg := Config{
			Threshold: 5000, Busy: b.busy, Codec: func() rules.Codec { return rules.Plain }, Sidecar: "me", Host: "web1",
			Webhook: func() string { return "http://127.0.0.1:1/" }, StopTime: 4 * time.Second, Events: new(events.Log), Log: zap.New(core),
		}
		if inFleet {
			cfg.Fleet, cfg.FleetName = b, "shop"
		}
		b.Watcher = New(cfg)
		b.webhook.client.Transport = b
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { b.Run(ctx) })
		b.stop = func() { cancel(); running.Wait() }
		defer b.stop()
		test(b)
	})
}

func (b *bench) locked(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

func (b *bench) busy(least int) (rates []Rate) {
	b.locked(func() { rates = slices.Clone(b.rates) })
	return slices.DeleteFunc(rates, func(r Rate) bool { return r.PerSec < least })
}

func (b *bench) RoundTrip(r *http.Request) (*http.Response, error) {
	var m message
	err, status := json.NewDecoder(r.Body).Decode(&m), http.StatusOK
	b.locked(func() {
		if b.posted = append(b.posted, m); len(b.statuses) > 0 {
			status, b.statuses = b.statuses[0], b.statuses[1:]
		}
	})
	header := http.Header{}
	switch status {
	case 0:
		<-r.Context().Done()
		return nil, r.Context().Err()
	case http.StatusTooManyRequests:
		header.Set("Retry-After", "20")
	}
	return &http.Response{StatusCode: status, Header: header, Body: http.NoBody}, err
}

func (*bench) AnyOpen() bool { return false }

func (*bench) Pace() pusher.AlertPace {
	return pusher.AlertPace{Interval: 400 * time.Millisecond, Quota: pusher.PaceFor(3).Quota}
}

func (b *bench) Report(_ context.Context, r pusher.AlertReport) ([]pusher.Incident, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reports = append(b.reports, r)
	return b.answer(r)
}

func outOfReach(pusher.AlertReport) ([]pusher.Incident, error) { return nil, errors.New("down") }

func (b *bench) fleetLists(listed ...pusher.Incident) {
	b.locked(func() {
		b.answer = func(pusher.AlertReport) ([]pusher.Incident, error) {
			all := slices.Clone(listed)
			listed = slices.DeleteFunc(listed, func(o pusher.Incident) bool { return o.Ended != "" })
			return all, nil
		}
	})
}

// play gives each key a rate for so many seconds.
func (b *bench) play(seconds, rate int, keys ...string) {
	b.locked(func() {
		b.rates = nil
		for _, key := range keys {
			b.rates = append(b.rates, Rate{Key: dbkey.Key{Name: key}, PerSec: rate})
		}
	})
	time.Sleep(time.Duration(seconds) * time.Second)
	synctest.Wait()
}

func (b *bench) take() (posted []message) {
	b.locked(func() { posted, b.posted = b.posted, nil })
	return posted
}

// expectPosted takes the requests since the last call, which must be such as "started k".
func (b *bench) expectPosted(want string) []message {
	b.t.Helper()
	posted := b.take()
	var got []string
	for _, m := range posted {
		got = append(got, strings.TrimSpace(m.Status+" "+*m.Key+" "+m.Reason))
	}
	expect(b.t, "posted", strings.Join(got, ", "), want)
	return posted
}

func TestAKeyThatHoversIsOneIncident(t *testing.T) {
	onBench(t, false, func(b *bench) {
		b.play(10, 4999, "k")
		b.expectPosted("")
		b.play(1, 5000, "k")
		start := b.expectPosted("started k")[0]
		for _, rate := range []int{4000, 4000, 9000, 0, 5100} {
			b.play(4, rate, "k")
		}
		b.expectPosted("")
		expect(b.t, "open", b.Stats().Open, 1)
		b.play(6, 3000, "k")
		end := b.expectPosted("ended k calm")[0]
		expect(b.t, "text", end.Text, "Hot key `k`: ended at `web1` after 21s. The peak was 9,000 accesses a second. Incident "+start.Incident+".")
		expect(b.t, "fields", fmt.Sprint(end.Incident, end.Peak, *end.Duration, end.StartedAt), fmt.Sprint(start.Incident, 9000, 20.8, start.StartedAt))
		expect(b.t, "stats", b.Stats(), Stats{Started: 1, Ended: 1, Delivered: 2})
		recorded, _ := b.cfg.Events.After(0)
		expect(b.t, "events and log lines", fmt.Sprint(len(recorded), b.logs.Len()), "2 2")

		b.play(1, 5000, "k")
		expect(b.t, "the next has the same id", b.expectPosted("started k")[0].Incident == start.Incident, false)
	})
}

func TestManyKeysAtOnceAreCounted(t *testing.T) {
	onBench(t, false, func(b *bench) {
		var keys []string
		for i := range 500 {
			keys = append(keys, fmt.Sprint(i))
		}
		for _, rate := range []int{6000, 0} {
			b.play(10, rate, keys...)
			posted := b.take()
			expect(b.t, "messages", len(posted), maxOpen+1)
			crowd := posted[maxOpen]
			expect(b.t, crowd.Text, crowd.Key == nil && crowd.MoreKeys == 480 && strings.Contains(crowd.Text, "480 more keys"), true)
		}
	})
}

func TestAStopEndsWhatIsOpen(t *testing.T) {
	onBench(t, false, func(b *bench) {
		b.play(1, 6000, "k")
		b.stop()
		b.expectPosted("started k, ended k stopped")
	})
}

func TestAStopDoesNotWaitForAWebhookThatHangs(t *testing.T) {
	onBench(t, false, func(b *bench) {
		b.locked(func() { b.statuses = make([]int, 100) })
		b.play(1, 6000, "a", "b", "c")
		began := time.Now()
		b.stop()
		expect(b.t, "the stop took", time.Since(began), b.cfg.StopTime)
		expect(b.t, "failures", b.Stats().Failed, 6)
	})
}

func shared(sender string, ended pusher.Ending) pusher.Incident {
	return pusher.Incident{ID: "1", Key: dbkey.Key{Name: "k"}, Sender: sender, Shared: true, Threshold: 5000, Ended: ended}
}

func TestAnIdleSidecarSaysNothingToItsFleet(t *testing.T) {
	onBench(t, true, func(b *bench) {
		b.play(60, 50, "k")
		b.stop()
		expect(b.t, "reports", len(b.reports), 0)
	})
}

func TestInAFleetASidecarTellsOnlyWhatFallsToIt(t *testing.T) {
	onBench(t, true, func(b *bench) {
		b.fleetLists(shared("other", ""))
		b.play(10, 6000, "k")
		b.locked(func() { b.answer = outOfReach })
		b.play(10, 6000, "k")
		b.expectPosted("")
		b.fleetLists(shared("other", pusher.Calm))
		b.play(10, 0)
		b.expectPosted("ended k calm")

		b.fleetLists(shared("me", ""))
		b.play(10, 100, "k")
		b.stop()
		expect(b.t, "scope", b.expectPosted("started k")[0].Scope, "fleet")
		expect(b.t, "it said that it left", b.reports[len(b.reports)-1].Leaving, true)
	})
}

func TestOutOfTouchASidecarAlertsAloneAndThenHandsOver(t *testing.T) {
	onBench(t, true, func(b *bench) {
		b.play(1, 6000, "k")
		start := b.expectPosted("started k")[0]
		expect(b.t, "scope", start.Scope, "local")

		adopted := shared("me", "")
		adopted.ID, adopted.Peak = start.Incident, 400_000
		b.fleetLists(adopted)
		b.play(10, 0)
		b.expectPosted("")

		b.locked(func() { b.answer = outOfReach })
		b.play(10, 100, "k") // which is its part of a busy key
		b.expectPosted("")
		b.play(10, 0)
		b.expectPosted("ended k calm")
		b.locked(func() { expect(b.t, "closed", fmt.Sprint(b.reports[len(b.reports)-1].Closed), "["+start.Incident+"]") })
	})
}

func TestOutOfTouchOrdinaryTrafficDoesNotKeepAnIncidentOpen(t *testing.T) {
	onBench(t, true, func(b *bench) {
		mine := shared("me", "")
		mine.Peak = 6000
		b.fleetLists(mine)
		b.play(2, 6000, "k")
		b.locked(func() { b.answer = outOfReach })
		b.play(10, 200, "k")
		b.expectPosted("started k, ended k calm")
	})
}

func TestAnIncidentWhoseReplyWasLostIsNotToldTwice(t *testing.T) {
	onBench(t, true, func(b *bench) {
		stored := shared("me", "")
		b.locked(func() {
			b.answer = func(r pusher.AlertReport) ([]pusher.Incident, error) {
				if len(b.reports) > 1 {
					return []pusher.Incident{stored}, nil
				}
				stored.ID = r.NewID(&stored.Key)
				return outOfReach(r)
			}
		})
		b.play(3, 6000, "k")
		b.expectPosted("started k")
	})
}
