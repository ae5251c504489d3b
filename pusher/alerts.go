package pusher

import (
	"context"
	"encoding/json"
	"strconv"
	"time"

	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

const (
	// alertsVersion is in the names of the alerts' keys, which other versions leave alone.
	alertsVersion = "alerts:v1"
	// openField is in the state while an incident is open. A beat reads it along with the
	// revisions, so a sidecar that has not seen the key learns of it at no cost.
	openField = alertsVersion + ":open"
	// probeTime bounds a call to a Redis that has been failing, so that the sidecar
	// soon goes back to its own counts.
	probeTime = 500 * time.Millisecond
)

// Incident is a time during which a key is over the alert threshold.
type Incident struct {
	ID string
	// Crowd marks the one incident of all the keys that have no room for their own.
	// It has no Key, and its Rate and Peak are numbers of keys.
	Crowd bool
	Key   dbkey.Key

	Sender     string // the sidecar that tells of its start
	Shared     bool   // the fleet has it
	Threshold  int
	Rate, Peak int // accesses a second: at the start, and the most
	Began      time.Time
	Lasted     time.Duration // until the key was last busy
	Ended      Ending
}

// Ending is why an incident has ended, or "" while it is open.
type Ending string

// The endings.
const (
	Calm    Ending = "calm"    // the key is no longer busy
	Stopped Ending = "stopped" // no sidecar is left to watch it
)

// Rate is a key's accesses in the last second at one sidecar.
type Rate struct {
	dbkey.Key
	PerSec int
}

// AlertPolicy says when incidents begin and end.
type AlertPolicy struct {
	Threshold int
	// An incident ends once its key has been under this share of the threshold for Calm.
	Lasting float64
	Calm    time.Duration
	MaxOpen int // incidents with a key
}

// AlertReport is what a sidecar has for the fleet's ledger of incidents.
type AlertReport struct {
	AlertPolicy
	Rates []Rate // busiest first
	// NewID names an incident that this report opens. The key is nil for the crowd.
	NewID func(*dbkey.Key) string

	Known   []Incident // open, as far as the sidecar knows; those that the fleet lacks are put in
	Closed  []string   // ids of shared incidents that it has ended while out of touch
	Leaving bool       // it is stopping
}

// AlertPace is how often a sidecar with busy keys reports them, and which.
type AlertPace struct {
	Interval time.Duration
	Quota
}

// Ledger is a sidecar's access to the fleet's incidents. Redis decides when one begins
// and ends, and gives each to one sidecar to tell. Only one goroutine may use a Ledger.
type Ledger struct {
	p                         *Pusher
	script                    *script.Script
	sums, ends, open, watches table

	tick   int64  // the latest that the sidecar's rates have been added to
	born   string // tells the stored ledger from one that has been lost
	failed bool   // the latest call
}

// NewLedger returns a Ledger that works while p runs.
func (p *Pusher) NewLedger() *Ledger {
	own := func(name, kind string) table { return homeTable(p.cfg.Name, alertsVersion+":"+name, kind) }
	return &Ledger{
		p: p, script: load("alerts"),
		sums: own("sums", "hash"), ends: own("ends", "zset"), open: own("incidents", "hash"), watches: own("watchers", "zset"),
	}
}

// Pace returns the pace for the fleet's present size.
func (l *Ledger) Pace() AlertPace {
	pace := l.p.pace()
	return AlertPace{min(4*pace.Report, 2*time.Second), pace.Quota}
}

// AnyOpen reports whether the fleet had an open incident when the sidecar last heard.
func (l *Ledger) AnyOpen() bool { return l.p.incidentOpen.Load() }

// alertRequest is what alerts.lua takes. Times are in milliseconds.
type alertRequest struct {
	Sender    string  `json:"sender"`
	Threshold int     `json:"threshold"`
	Lasting   float64 `json:"lasting"`
	Calm      int64   `json:"calm"`
	Most      int     `json:"most"`
	Interval  int64   `json:"interval"`
	Grace     int64   `json:"grace"` // after which a silent sidecar is taken for dead

	Tick    int64      `json:"tick"`
	Covers  int64      `json:"covers"` // how far back the rates may be added
	Rates   []rateJSON `json:"rates,omitempty"`
	More    int        `json:"more"` // keys over the threshold here that are not among the rates
	CrowdID string     `json:"crowd_id"`

	Born    string         `json:"born"`
	Known   []incidentJSON `json:"known,omitempty"`
	Closed  []string       `json:"closed,omitempty"`
	Leaving bool           `json:"leaving"`
}

type rateJSON struct {
	Name []byte `json:"name"`
	ID   string `json:"id"`
	Rate int    `json:"rate"`
}

type incidentJSON struct {
	ID        string `json:"id"`
	Name      []byte `json:"name"` // DB:NAME, or empty for the crowd
	Sender    string `json:"sender"`
	Shared    bool   `json:"shared,omitempty"`
	Threshold int    `json:"threshold"`
	Rate      int    `json:"rate"`
	Peak      int    `json:"peak"`
	Age       int64  `json:"age"`
	Lasted    int64  `json:"lasted"`
	Ended     Ending `json:"ended,omitempty"`
}

// Report adds a sidecar's rates to the fleet's. It returns the open incidents, and those
// that it has ended, which no other sidecar is given.
func (l *Ledger) Report(ctx context.Context, r AlertReport) ([]Incident, error) {
	if l.failed || !l.p.Stats().FleetUp {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, probeTime)
		defer cancel()
	}
	s := l.p.store
	request, _ := json.Marshal(l.request(r)) // has nothing that can fail
	reply, err := s.ask(ctx, newCall(l.script, []table{s.state, l.sums, l.ends, l.open, l.watches}, openField, string(request)), 2)
	if l.failed = err != nil; l.failed {
		return nil, err
	}
	l.tick, l.born = number(reply[0]), reply[1]
	var incidents []Incident
	anyOpen := false
	for _, text := range reply[2:] {
		if o, ok := parseIncident(text); ok {
			incidents, anyOpen = append(incidents, o), anyOpen || o.Ended == ""
		} else {
			s.malformed.Add(1)
		}
	}
	l.p.incidentOpen.Store(anyOpen)
	return incidents, nil
}

func (l *Ledger) request(r AlertReport) alertRequest {
	pace := l.Pace()
	interval := pace.Interval.Milliseconds()
	request := alertRequest{
		Sender: l.p.cfg.ID, Threshold: r.Threshold, Lasting: r.Lasting, Calm: r.Calm.Milliseconds(), Most: r.MaxOpen,
		Interval: interval, Grace: 2*interval + 2000, Tick: l.tick, CrowdID: r.NewID(nil),
		Born: l.born, Closed: r.Closed, Leaving: r.Leaving,
	}
	known := map[dbkey.Key]bool{}
	for _, o := range r.Known {
		name := []byte{}
		if !o.Crowd {
			name, known[o.Key] = []byte(o.Key.Member()), true
		}
		request.Known = append(request.Known, incidentJSON{
			ID: o.ID, Name: name, Sender: o.Sender, Shared: o.Shared, Threshold: o.Threshold, Rate: o.Rate, Peak: o.Peak,
			Age: time.Since(o.Began).Milliseconds(), Lasted: o.Lasted.Milliseconds(),
		})
	}
	// Calls that have timed out can all run at once when Redis wakes. Only the first
	// of them has rates, or one sidecar would count as many.
	if l.failed {
		return request
	}
	request.Covers = interval + interval/4
	for i, rate := range r.Rates {
		if i < pace.Keys || known[rate.Key] {
			request.Rates = append(request.Rates, rateJSON{[]byte(rate.Member()), r.NewID(&rate.Key), rate.PerSec})
		} else if rate.PerSec >= r.Threshold && len(known) >= r.MaxOpen {
			request.More++
		}
	}
	return request
}

func parseIncident(text string) (Incident, bool) {
	var j incidentJSON
	err := json.Unmarshal([]byte(text), &j)
	key, named := dbkey.ParseMember(string(j.Name))
	_, badID := strconv.ParseUint(j.ID, 16, 64) // it goes into messages as it is
	return Incident{
		ID: j.ID, Crowd: len(j.Name) == 0, Key: key, Sender: j.Sender, Shared: true, Threshold: j.Threshold, Rate: j.Rate, Peak: j.Peak,
		Began: time.Now().Add(-time.Duration(j.Age) * time.Millisecond), Lasted: time.Duration(j.Lasted) * time.Millisecond, Ended: j.Ended,
	}, err == nil && badID == nil && (named || len(j.Name) == 0)
}
