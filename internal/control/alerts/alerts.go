// Package alerts tells people when a key passes the alert threshold, and when that
// ends: in the log, as an event and to a webhook, once for each incident.
//
// A lone sidecar judges by its own rates. In a fleet, Redis sums the rates and keeps
// the incidents, and each sidecar has a copy of those that are open. While Redis is out
// of reach a sidecar judges alone, and it hands its incidents over afterwards.
//
// Nothing here is on the request path. The app calls Run once, and any goroutine may
// call Stats.
package alerts

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/control/events"
	"heatsink/internal/redis/dbkey"
	"heatsink/pusher"
)

const (
	// An incident ends once its key has been under lasting × the threshold for calm, so a
	// key that hovers about the threshold is one incident.
	lasting = 0.75
	calm    = 5 * time.Second

	// maxOpen bounds the incidents that name a key. Further keys share one, the crowd.
	maxOpen = 20
	// lookEvery is how often a lone sidecar reads its rates.
	lookEvery = 200 * time.Millisecond
)

// The kinds of event that alerts record.
const (
	Started events.Kind = "alert"
	Ended   events.Kind = "alert_ended"
)

// Rate is a key's accesses in the last second at this sidecar.
type Rate = pusher.Rate

// Fleet is a pusher.Ledger.
type Fleet interface {
	Pace() pusher.AlertPace
	AnyOpen() bool
	Report(context.Context, pusher.AlertReport) ([]pusher.Incident, error)
}

// Config is what a Watcher works with. Its functions are called from Run's goroutines.
type Config struct {
	Threshold int // accesses a second; 0 for no alerts

	// Busy returns the keys with at least so many accesses in the last second, each once,
	// in any order. The Watcher owns the list. Names are kept and sent whole, so Busy
	// must bound their length.
	Busy func(least int) []Rate
	// Details returns what is known of a key as a message is made. It may be nil.
	Details func(dbkey.Key) Details
	Codec   func() rules.Codec

	Sidecar, Host string // its id in the fleet, and its machine
	FleetName     string
	Fleet         Fleet // nil for a lone sidecar

	Webhook  func() string // returns the URL, or "" for none
	StopTime time.Duration // for the last messages, once Run's context has ended
	Events   *events.Log
	Log      *zap.Logger
}

// Stats is what a Watcher has done.
// The tags declare the metrics, as admin.Stats describes.
type Stats struct {
	Open    int    `gauge:"alerts_open" help:"Open incidents that the sidecar knows of."`
	Started uint64 `counter:"alerts" label:"status=started" help:"Alerts that this sidecar raised."`
	Ended   uint64 `counter:"alerts" label:"status=ended"`

	Delivered uint64 `counter:"webhook_messages" label:"result=delivered" help:"Alerts for the webhook, by what became of them."`
	Failed    uint64 `counter:"webhook_messages" label:"result=failed"`
	Dropped   uint64 `counter:"webhook_messages" label:"result=dropped"`
	Retries   uint64 `counter:"webhook_retries" help:"Repeated attempts to deliver an alert."`
}

// Watcher raises and ends alerts.
type Watcher struct {
	cfg     Config
	webhook *webhook

	// Run's goroutine only.
	open   []*incident  // at most maxOpen and a crowd of the fleet's, and as many of its own
	closed []string     // shared incidents that were ended here while out of touch
	seed   maphash.Seed // see newID

	opened         atomic.Int64
	started, ended atomic.Uint64
}

// An incident is this sidecar's copy of one that is open.
type incident struct {
	pusher.Incident
	busyAt  time.Time // when it was last known to go on
	ownPeak int       // this sidecar's part of its Peak
}

// New returns a Watcher that Run will start.
func New(cfg Config) *Watcher {
	return &Watcher{cfg: cfg, webhook: newWebhook(cfg.Webhook, cfg.Events, cfg.Log), seed: maphash.MakeSeed()}
}

// Run watches until ctx ends. It then ends the incidents that no other sidecar can,
// and returns within StopTime.
func (w *Watcher) Run(ctx context.Context) {
	if w.cfg.Threshold == 0 {
		return
	}
	untilCutOff, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	defer cutOff()
	var delivering sync.WaitGroup
	delivering.Go(func() { w.webhook.run(ctx, untilCutOff) })

	for clock.Sleep(ctx, w.interval()) {
		w.look(ctx)
	}

	defer time.AfterFunc(w.cfg.StopTime, cutOff).Stop()
	w.leave(untilCutOff)
	w.webhook.close()
	delivering.Wait()
}

// Stats returns the current figures.
func (w *Watcher) Stats() Stats {
	h := w.webhook
	return Stats{
		Open: int(w.opened.Load()), Started: w.started.Load(), Ended: w.ended.Load(),
		Delivered: h.delivered.Load(), Failed: h.failed.Load(), Dropped: h.dropped.Load(), Retries: h.retries.Load(),
	}
}

func (w *Watcher) interval() time.Duration {
	if w.cfg.Fleet == nil {
		return lookEvery
	}
	return w.cfg.Fleet.Pace().Interval
}

// look reads the rates once, and acts on them.
func (w *Watcher) look(ctx context.Context) {
	share := lasting
	if w.cfg.Fleet != nil {
		share = w.cfg.Fleet.Pace().LeastShare
	}
	rates := w.cfg.Busy(max(int(share*float64(w.cfg.Threshold)), 1))
	slices.SortFunc(rates, func(a, b Rate) int { return cmp.Compare(b.PerSec, a.PerSec) })

	inTouch := w.cfg.Fleet != nil && w.share(ctx, rates, false)
	if ctx.Err() == nil {
		w.judge(rates, inTouch)
	}
	w.opened.Store(int64(len(w.open)))
}

// judge goes by the sidecar's own rates. In touch with the fleet, it only sees to the
// incidents that the fleet has not taken over.
func (w *Watcher) judge(rates []Rate, inTouch bool) {
	crowd := 0
	for _, r := range rates {
		if !w.sustain(&r.Key, r.PerSec) && r.PerSec >= w.cfg.Threshold && !inTouch {
			if w.named() < maxOpen {
				w.begin(&r.Key, r.PerSec)
			} else {
				crowd++
			}
		}
	}
	if crowd > 0 && !w.sustain(nil, crowd) {
		w.begin(nil, crowd)
	}
	w.open = slices.DeleteFunc(w.open, func(o *incident) bool {
		over := time.Since(o.busyAt) >= calm
		if over {
			w.end(o, pusher.Calm)
		}
		return over
	})
}

// sustain notes a rate in the incidents of a key, or of the crowd if that is nil, and
// reports whether there are any.
func (w *Watcher) sustain(key *dbkey.Key, rate int) (found bool) {
	for _, o := range w.open {
		if o.Crowd != (key == nil) || key != nil && o.Key != *key {
			continue
		}
		least := lasting * float64(o.Threshold)
		if o.ownPeak = max(o.ownPeak, rate); o.Shared { // the sidecar sees only its own part
			least *= float64(o.ownPeak) / float64(max(o.Peak, o.ownPeak))
		}
		if found = true; o.Crowd || float64(rate) >= least {
			o.busyAt, o.Lasted, o.Peak = time.Now(), time.Since(o.Began), max(o.Peak, rate)
		}
	}
	return found
}

func (w *Watcher) named() (n int) {
	for _, o := range w.open {
		if !o.Crowd {
			n++
		}
	}
	return n
}

func (w *Watcher) begin(key *dbkey.Key, rate int) {
	now := time.Now()
	o := pusher.Incident{ID: w.newID(key), Crowd: key == nil, Sender: w.cfg.Sidecar, Threshold: w.cfg.Threshold, Rate: rate, Peak: rate, Began: now}
	if key != nil {
		o.Key = *key
	}
	w.open = append(w.open, &incident{Incident: o, busyAt: now})
	w.tell(o)
}

// end tells of an end that the fleet has not decided, if this sidecar told of the start.
func (w *Watcher) end(o *incident, why pusher.Ending) {
	if o.Sender != w.cfg.Sidecar {
		return
	}
	o.Ended, w.seed = why, maphash.MakeSeed()
	w.tell(o.Incident)
	if w.cfg.Fleet != nil { // which may have it from a call whose reply was lost
		w.closed = append(w.closed[max(len(w.closed)-maxClosed+1, 0):], o.ID)
	}
}

// newID gives a key the same id until the fleet answers or an incident ends. So if Redis
// opens an incident, its reply is lost and the sidecar then alerts alone, the two are one.
func (w *Watcher) newID(key *dbkey.Key) string {
	name := ""
	if key != nil {
		name = key.Member()
	}
	return fmt.Sprintf("%016x", maphash.String(w.seed, name))
}

// tell makes the start or the end of an incident known.
func (w *Watcher) tell(o pusher.Incident) {
	m := w.newMessage(o)
	kind, level, count := Started, zap.WarnLevel, &w.started
	if o.Ended != "" {
		kind, level, count = Ended, zap.InfoLevel, &w.ended
	}
	// The log drops repeats of one message, so the text is the message and not a field.
	w.cfg.Log.Log(level, m.Text, zap.String("alert", m.Status), zap.String("incident", o.ID))
	if o.Crowd {
		w.cfg.Events.Note(kind, m.facts)
	} else {
		w.cfg.Events.Record(kind, o.Key.DB, o.Key.Name, m.facts)
	}
	w.webhook.send(m)
	count.Add(1)
}
