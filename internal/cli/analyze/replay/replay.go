// Package replay predicts what a sidecar would do with the commands in a MONITOR log.
//
// The decisions are the sidecar's own: its detector, cache, merging and recorder run here on the
// log's clock. What is modelled is the network, as turns. A turn is one round trip to Redis,
// and what is sent in it is answered at its end. It lasts for RoundTrip, or until a client that
// is owed a reply sends again, which shows that the real round trip was shorter.
//
//	Server.Feed   joins a client's lines into a pipeline       pipeline.go
//	dispatch      counts each command and chooses its path     dispatch.go
//	read          the cache: hits, barriers and MGET           reads.go, fills.go
//	gather        merging                                      rounds.go
//	endTurn       answers what is in flight                    server.go
//
// Nothing here does I/O or waits. The caller guards a Replay and all its Servers together.
package replay

import (
	"time"

	"heatsink/detector"
	"heatsink/internal/config"
	"heatsink/internal/config/rules"
	"heatsink/internal/control/insight"
	"heatsink/localcache"
)

const (
	// RoundTrip is the time taken for one between a sidecar and Redis, which no log shows.
	RoundTrip = 250 * time.Microsecond

	// start is the clock at the first line. The cache takes 0 for no time at all.
	start = time.Second
	// sweepInterval is the sidecar's.
	sweepInterval = 5 * time.Second
	// findingsSize is about how many keys and families are kept.
	findingsSize = 512
)

// Totals are counts over the whole log.
type Totals struct {
	Commands int64 // from clients
	Cached   int64 // of those, answered from the cache
	Merged   int64 // of those, sent as part of another command
	Added    int64 // the sidecar's own: PTTL, fills, barriers and reports of hits

	Keyless  int64 // of Commands
	Scripted int64 // run by scripts

	// Commands of which the model knows less than a sidecar would.
	Unknown    int64 // not in the command table
	Featured   int64 // on keys whose rules have features
	OverSocket int64 // from clients on a Unix socket, which all have one address
	HandOvers  int64 // whose reply decides whether they are one
	ClockSteps int64 // times that the log's clock was set back
}

// Kept returns how many commands Redis is spared. It is negative if the sidecar adds more than it saves.
func (t Totals) Kept() int64 { return t.Cached + t.Merged - t.Added }

// Replay is one sidecar. Close it.
type Replay struct {
	cfg      *config.Config
	cluster  bool
	detector *detector.Detector
	cache    *localcache.Cache
	recorder *insight.Recorder // nil until the first line
	servers  []*Server
	known    *known

	origin  time.Duration // since 1970, of the clock's 0
	now     time.Duration // the latest of the Servers' clocks
	sweepAt time.Duration
	second  int64 // that the recorder is in

	totals, recorded Totals // the latter as of the start of the second
	findings         insight.Findings
	added            int // entries, since the findings were bounded, which visits them all
	accesses         []insight.Access
}

// New returns a Replay that has seen nothing. cluster is whether its Servers are a cluster's primaries.
func New(cfg *config.Config, cluster bool) (*Replay, error) {
	cache, err := localcache.New(int64(cfg.CacheSize))
	if err != nil {
		return nil, err
	}
	cache.FillWait, cache.WriteWait = time.Hour, 0 // these two run on the real clock
	return &Replay{cfg: cfg, cluster: cluster, detector: detector.New(), cache: cache, known: new(known), now: start}, nil
}

// Close releases the cache.
func (r *Replay) Close() { r.cache.Close() }

// Totals returns the counts so far.
func (r *Replay) Totals() Totals { return r.totals }

// Span returns when the log begins, and how long it has been so far.
func (r *Replay) Span() (from time.Time, length time.Duration) {
	if r.recorder == nil {
		return time.Time{}, 0
	}
	return time.Unix(0, int64(r.origin+start)).UTC(), r.now - start
}

// Finish follows the last line, and returns the findings.
func (r *Replay) Finish() *insight.Findings {
	if r.recorder != nil {
		for _, s := range r.servers {
			s.finish()
		}
		r.endSecond(r.second + 1)
		r.recorder.Regroup(&r.findings.Summary)
	}
	return &r.findings
}

// begin takes the time of the first line.
func (r *Replay) begin(at time.Duration) {
	r.origin, r.second = at-start, int64(at/time.Second)
	r.recorder = insight.NewRecorder(r.second, func() *rules.Set { return r.cfg.Rules }, r.cache.Verdict)
}

// advance does the work that is due by a Server's clock.
func (r *Replay) advance(now time.Duration) {
	r.now = max(r.now, now)
	if second := int64((r.origin + r.now) / time.Second); second > r.second {
		r.endSecond(second)
	}
	if r.now >= r.sweepAt {
		r.cache.Sweep(r.now)
		r.sweepAt = r.now + sweepInterval
	}
}

func (r *Replay) endSecond(next int64) {
	_, summary := r.recorder.Take(next, float64(r.totals.Commands-r.recorded.Commands), float64(r.totals.Kept()-r.recorded.Kept()))
	r.second, r.recorded = next, r.totals
	r.findings.Summary.Add(summary)
	if r.added += len(summary.Keys) + len(summary.Families) + len(summary.Big); r.added >= findingsSize/2 {
		r.findings.Bound(findingsSize)
		r.added = 0
	}
}

// charge counts commands that the sidecar sends on a key's account. A negative number takes some back.
func (r *Replay) charge(db int, key []byte, commands int) {
	r.totals.Added += int64(commands)
	r.recorder.Charge(db, key, float64(commands))
}
