package main

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
)

const speedMethod = `50 clients and no pipeline unless the row says otherwise. The proxy, or Redis alone, has one core; the load and
the Redis behind a proxy share another. Figures are medians over the rounds, and ratios are taken within a round.

Cold keys are 100,000 strings of 64 bytes. The hot string has 256 bytes, the hash 100 fields and the range 100
members. A page view is EXISTS, HINCRBY and HGETALL on one hash, counted as three commands. It and the Zipf mix come
from the benchmark's own generator, and the rest from redis-benchmark, whose latencies move in steps of 8 µs.
Each run includes connecting its clients, and what reached Redis includes a proxy's own commands.

In the 500 µs rows, a relay on the load's core holds each of Redis's replies for that long, also when there is no proxy.
In the cluster rows, heatsink is in front of three primaries, which all share the load's core.`

type speedReport struct{ rates, cluster, baseline, costs *table }

func speedSection() section {
	report := speedReport{
		rates:    newTable("Commands a second", "Redis:", "twemproxy:", "heatsink:", "To twemproxy:", "To Redis:", "CPU to twemproxy:", "Target"),
		cluster:  newTable("Commands a second", "Redis, one node:", "heatsink, one node:", "heatsink, three nodes:", "To heatsink on one:", "To Redis:"),
		baseline: newTable("Commands a second", "Baseline:", "heatsink:", "To baseline:", "Baseline CPU, µs/op:", "heatsink CPU, µs/op:"),
		costs: newTable("Work", "Server", "p50, µs:", "p99, µs:", "Proxy CPU, µs/op:", "Redis CPU, µs/op:",
			"Reached Redis:", "Commands per Redis command:", "Proxy peak, MiB:"),
	}
	s := section{name: "Speed", method: speedMethod, tables: []*table{report.rates, report.cluster, report.baseline, report.costs}}
	for _, w := range speedWorkloads() {
		s.rows = append(s.rows, row{w.name, func(r *rig) error { return report.measure(r, w) }})
	}
	for _, w := range clusterWorkloads() {
		s.rows = append(s.rows, row{w.name, func(r *rig) error { return report.measureOnCluster(r, w) }})
	}
	return s
}

func (report speedReport) measure(r *rig, w workload) error {
	if err := seed(r.control, w.keys); err != nil {
		return err
	}
	if w.delayed {
		relay, err := r.delayRedis()
		if err != nil {
			return err
		}
		defer relay.Close()
	}
	alone, network, on := *r.redis, "tcp", r.front
	if w.unix {
		alone.addr, network = r.redisSocket(), "unix"
	}
	if w.unpinned {
		on = r.all
	}
	twemproxy, err := r.startTwemproxy(network, on)
	if err != nil {
		return err
	}
	heatsink, err := r.startHeatsink(network, on)
	if err != nil {
		return err
	}

	var g *generator
	if w.script != nil {
		g = newGenerator(w)
	}
	var trials []*trial
	for _, s := range []*server{&alone, twemproxy, heatsink} {
		trials = append(trials, &trial{workload: w, server: s, generator: g})
	}
	if err := report.interleave(r, trials, r.redis, on); err != nil {
		return err
	}
	if w.cold {
		if err := heatsink.expectStat("promotions", 0); err != nil {
			return err
		}
	}
	report.addRates(w, trials[0].seen.rate, trials[1].seen, trials[2].seen)
	return report.addCosts(trials[0], trials[1:])
}

// interleave runs the trials. With -baseline, that binary runs in the same rounds, set up
// as the last trial's heatsink is, and the two are compared.
func (report speedReport) interleave(r *rig, trials []*trial, upstream *server, on cores) error {
	if r.baseline == "" {
		return r.interleave(trials)
	}
	measured := trials[len(trials)-1]
	s, err := r.startSidecar("the baseline", upstream, measured.server.addr.network, on, r.baseline)
	if err != nil {
		return err
	}
	s.nodes = measured.server.nodes
	baseline := &trial{workload: measured.workload, server: s, generator: measured.generator}
	if err := r.interleave(append(slices.Clip(trials), baseline)); err != nil {
		return err
	}
	if measured.cold {
		if err := s.expectStat("promotions", 0); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	old, now := baseline.seen, measured.seen
	report.baseline.add(measured.name, whole(median(old.rate)), whole(median(now.rate)), times(medianRatio(now.rate, old.rate)),
		hundredths(median(old.serverCPU)), hundredths(median(now.serverCPU)))
	return nil
}

func (report speedReport) addRates(w workload, redis []float64, theirs, ours figures) {
	twemproxy, heatsink, cpu := theirs.rate, ours.rate, medianRatio(ours.serverCPU, theirs.serverCPU)
	toTwemproxy, toRedis := medianRatio(heatsink, twemproxy), medianRatio(heatsink, redis)
	var target string
	if w.overTwemproxy > 0 {
		target = verdict(fmt.Sprintf("%.2f× twemproxy", w.overTwemproxy), toTwemproxy >= w.overTwemproxy)
	}
	if w.overRedis > 0 {
		target += "; " + verdict(fmt.Sprintf("%.1f× Redis", w.overRedis), toRedis >= w.overRedis)
	}
	if w.ofTwemproxysCPU > 0 {
		target += "; " + verdict(fmt.Sprintf("%.2f of its CPU", w.ofTwemproxysCPU), cpu <= w.ofTwemproxysCPU)
	}
	report.rates.add(w.name, whole(median(redis)), whole(median(twemproxy)), whole(median(heatsink)),
		times(toTwemproxy), times(toRedis), hundredths(cpu), target)
}

func (report speedReport) addCosts(alone *trial, proxies []*trial) error {
	f := alone.seen
	report.costs.add(alone.name, alone.server.name, whole(median(f.p50)), whole(median(f.p99)),
		"", hundredths(median(f.redisCPU)), "", "", "")
	for _, t := range proxies {
		peak, err := t.server.peakMemory()
		if err != nil {
			return err
		}
		f = t.seen
		reached, saving := median(f.reached), ""
		if reached > 0 {
			saving = humanize.FormatFloat("#,###.#", 1/reached)
		}
		report.costs.add("", t.server.name, whole(median(f.p50)), whole(median(f.p99)),
			hundredths(median(f.serverCPU)), hundredths(median(f.redisCPU)), percent(reached), saving, mebibytes(peak))
	}
	return nil
}
