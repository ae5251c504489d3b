package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/control/events"
	"heatsink/internal/control/items"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/direct"
	"heatsink/internal/redis/topology"
	"heatsink/pusher"
)

const (
	standingHotKeys  = 20
	standingColdKeys = 10_000
	// loadTime is two renewals of a hot key at the default hold.
	loadTime = 15 * time.Second
)

// A simulation is a fleet without proxies or detectors.
type simulation struct {
	size    int
	pushers []*pusher.Pusher

	timed     atomic.Pointer[timedKey] // nil until the first
	delivered atomic.Int64             // announcements, summed over the sidecars
}

type timedKey struct {
	name  string
	hotAt atomic.Int64 // so many sidecars
}

// simulated is a pusher.Sidecar and an items.Sidecar.
type simulated struct {
	fleet           *simulation
	reported, heard *timedKey // each belongs to one of the pusher's goroutines
}

func (s *simulated) Counts(q pusher.Quota) (counts []pusher.Count) {
	threshold := s.fleet.size * timedReads * 5 / 8
	add := func(name string, accesses int) {
		counts = append(counts, pusher.Count{
			Key: dbkey.Key{Name: name}, Accesses: uint64(accesses), Bytes: float32(256 * accesses),
			Threshold: threshold, Window: time.Second, Hold: 30 * time.Second,
		})
	}
	if timed := s.fleet.timed.Load(); timed != s.reported {
		s.reported = timed
		add(timed.name, timedReads)
	}
	for _, i := range rand.Perm(standingHotKeys)[:q.Keys/2] {
		add(numberedKey(i), threshold)
	}
	for i := rand.N(standingColdKeys); len(counts) < q.Keys; i++ {
		add(numberedKey(standingHotKeys+i%standingColdKeys), 1)
	}
	return counts
}

func (s *simulated) Heat(keys []pusher.Hot) {
	s.fleet.delivered.Add(1)
	timed := s.fleet.timed.Load()
	if timed != s.heard && slices.ContainsFunc(keys, func(k pusher.Hot) bool { return k.Name == timed.name }) {
		s.heard = timed
		timed.hotAt.Add(1)
	}
}

func (*simulated) Describe() pusher.Details         { return pusher.Details{Host: "simulated"} }
func (*simulated) Evict([]dbkey.Key)                {}
func (*simulated) EvictAll()                        {}
func (*simulated) ModeRead(context.Context, bool)   {}
func (*simulated) Apply(context.Context, items.Set) {}
func (*simulated) Dropped(items.Kind, []dbkey.Key)  {}

// simulate runs a fleet until stop, which waits for it.
func simulate(ctx context.Context, redis address, size int) (fleet *simulation, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	fleet = &simulation{size: size}
	config := direct.Config{Topology: topology.New(topology.Config{Address: redis.at}), Timeout: 2 * time.Second}
	var running sync.WaitGroup
	for i := range size {
		s := &simulated{fleet: fleet}
		p := pusher.New(pusher.Config{
			Name: fleetName, ID: strconv.Itoa(i), Redis: config, Sidecar: s, Items: items.NewReplica(s), Events: new(events.Log), Log: zap.NewNop(),
		})
		fleet.pushers = append(fleet.pushers, p)
		running.Go(func() { p.Run(ctx) })
		time.Sleep(time.Millisecond) // a fleet does not start in one instant
	}
	return fleet, func() {
		cancel()
		running.Wait()
	}
}

func (f *simulation) formed() (bool, error) {
	return !slices.ContainsFunc(f.pushers, func(p *pusher.Pusher) bool {
		stats := p.Stats()
		return stats.FleetPeers != f.size || stats.Problem != ""
	}), nil
}

func (f *simulation) heat(name string) error {
	timed := &timedKey{name: name}
	f.timed.Store(timed)
	return await("the key is hot", func() (bool, error) { return timed.hotAt.Load() == int64(f.size), nil })
}

// fleetMeters are running totals.
type fleetMeters struct {
	meters
	at                    time.Time
	reports, keys, errors uint64
	scripts, delivered    int64
}

func (f *simulation) readMeters(r *rig) (m fleetMeters, err error) {
	m.at, m.delivered = time.Now(), f.delivered.Load()
	for _, p := range f.pushers {
		stats := p.Stats()
		m.reports, m.keys, m.errors = m.reports+stats.FleetReports, m.keys+stats.FleetKeysReported, m.errors+stats.FleetErrors
	}
	if m.meters, err = r.readMeters(r.redis); err != nil {
		return m, err
	}
	text, err := r.control.do("INFO", "commandstats")
	if err != nil {
		return m, err
	}
	line, _ := field(text, "cmdstat_evalsha")
	calls, _, _ := strings.Cut(strings.TrimPrefix(line, "calls="), ",")
	m.scripts, err = strconv.ParseInt(calls, 10, 64)
	return m, err
}

func (report fleetReport) measureSimulated(r *rig, name string, size int) error {
	if err := errors.Join(r.confineLoad(r.back), r.front.confine(r.redis.pid())); err != nil {
		return err
	}
	fleet, stop := simulate(r.ctx, r.redis.addr, size)
	defer stop()
	if err := await("the fleet has formed", fleet.formed); err != nil {
		return err
	}

	before, err := fleet.readMeters(r)
	if err != nil {
		return err
	}
	time.Sleep(loadTime)
	after, err := fleet.readMeters(r)
	if err != nil {
		return err
	}
	if after.errors > before.errors {
		return fmt.Errorf("%d calls to Redis failed", after.errors-before.errors)
	}
	connections, err := r.control.info("clients", "connected_clients")
	if err != nil {
		return err
	}
	over := after.at.Sub(before.at).Seconds()
	rate := func(n int64) string { return whole(float64(n) / over) }
	report.loads.add(name, rate(int64(after.reports-before.reports)), rate(int64(after.keys-before.keys)),
		rate(after.scripts-before.scripts), rate(after.commands-before.commands), rate(after.delivered-before.delivered),
		whole(connections-1), percent((after.redisCPU-before.redisCPU).Seconds()/over))

	delays, err := timeToHot(pusher.PaceFor(size).Report, fleet.heat)
	if err == nil {
		report.times.add(name, whole(median(delays)), whole(slices.Max(delays)), "")
	}
	return err
}
