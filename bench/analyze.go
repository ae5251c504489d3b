package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"heatsink/internal/cli/demo"
	"heatsink/internal/config"
)

const analyzeMethod = `Each workload is sent twice: straight to Redis while ` + "`redis-cli monitor`" + ` saves a log, and through
a new sidecar with default settings. The prediction is ` + "`heatsink analyze`" + ` of that log, and the real share is from Redis's
counters, the sidecar's own commands included. The logs for speed are generated: 200 clients, 20,000 commands a second,
a Zipf 1.2 choice among 1,000,000 keys, and 5% writes.`

const (
	// mostPointsOff is how far a predicted share may be from the real one.
	mostPointsOff = 5
	// For each of -seconds, a paced workload runs for so many seconds, and any other sends so many pipelines.
	pacedRuns        = 5
	demoRuns         = 15
	unpacedPipelines = 50_000
)

// predictions returns workloads whose share must be predicted, and then others that show the limits.
func predictions() (readHeavy, others []workload) {
	readHeavy = []workload{
		{name: "GET of 20 keys, 5% SET", script: hotMix(5), keys: 20},
		{name: "Zipf 1.2, 5% writes, 10,000 a second", script: zipfMix, keys: coldKeys, perSecond: 10_000},
		{name: "ZREVRANGE, 10% ZINCRBY, 5,000 a second", script: leaderboard, perSecond: 5000},
		{name: "Zipf 1.2, 5% writes, -P 16, 40,000 a second", script: zipfMix, keys: coldKeys, pipeline: 16, perSecond: 40_000},
		{name: "one client, GET of 20 keys, 5% SET", script: hotMix(5), keys: 20, clients: 1},
	}
	return readHeavy, []workload{
		{name: "ZREVRANGE, 10% ZINCRBY", script: leaderboard},
		{name: "Zipf 1.2, 5% writes, -P 16", script: zipfMix, keys: coldKeys, pipeline: 16},
		{name: "GET of 20 keys, 20% SET", script: hotMix(20), keys: 20},
		{name: "MGET, 8 of 10 keys hot", script: mostlyHot, keys: coldKeys},
		{name: "GET behind a lock", script: underLock, keys: 20},
		{name: "hot INCR", script: always(incrHot)},
		{name: "MULTI, INCR, EXPIRE, EXEC, -P 4", script: always("MULTI", "INCR requests", "EXPIRE requests 60", "EXEC"), pipeline: 4},
	}
}

// underLock takes a lock of its own, reads hot keys, and frees the lock.
func underLock(random *rand.Rand) [][]string {
	lock := fmt.Sprint("lock:", random.Int())
	commands := [][]string{{"SET", lock, "1", "NX"}}
	for i := range 8 {
		commands = append(commands, []string{"GET", numberedKey(i)})
	}
	return append(commands, []string{"DEL", lock})
}

func analyzeSection() section {
	accuracy := newTable("Work", "Commands in the log:", "Predicted:", "Real:", "Points off:", "Target")
	speed := newTable("Lines:", "Log, MiB:", "Seconds:", "CPU seconds:", "Peak, MiB:", "Target")
	s := section{name: "Analyze", method: analyzeMethod, tables: []*table{accuracy, speed}}
	s.rows = append(s.rows, row{"the demo", func(r *rig) error {
		return r.comparePrediction(accuracy, "the demo", true, r.demoTraffic)
	}})
	readHeavy, others := predictions()
	for i, w := range append(readHeavy, others...) {
		s.rows = append(s.rows, row{w.name, func(r *rig) error {
			return r.comparePrediction(accuracy, w.name, i < len(readHeavy), r.trafficOf(w))
		}})
	}
	for _, lines := range []int{millionLines, 10 * millionLines} {
		s.rows = append(s.rows, row{whole(lines) + " lines", func(r *rig) error { return r.timeAnalyze(speed, lines) }})
	}
	return s
}

// traffic prepares Redis, calls begin, and then sends commands to an address for a while.
type traffic func(to address, begin func() error) error

func (r *rig) trafficOf(w workload) traffic {
	return func(to address, begin func() error) error {
		if err := seed(r.control, w.keys); err != nil {
			return err
		}
		g := newGenerator(w)
		if err := begin(); err != nil {
			return err
		}
		if w.perSecond == 0 {
			_, err := g.run(to, w.depth()*int(unpacedPipelines*r.length.Seconds()))
			return err
		}
		clients, err := dialMany(to, w.clientCount())
		if err != nil {
			return err
		}
		defer closeAll(clients)
		_, err = g.runFor(clients, pacedRuns*r.length)
		return err
	}
}

func (r *rig) demoTraffic(to address, begin func() error) error {
	cfg, err := config.Load([]string{"--upstream", to.at}, func(string) (string, bool) { return "", false })
	if err != nil {
		return err
	}
	if _, err := r.control.do("FLUSHALL"); err != nil {
		return err
	}
	if err := begin(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.ctx, demoRuns*r.length)
	defer cancel()
	return demo.SendTraffic(ctx, cfg)
}

func (r *rig) comparePrediction(out *table, name string, hasTarget bool, send traffic) error {
	log := filepath.Join(r.dir, "monitor.log")
	if err := r.recordMonitor(log, send); err != nil {
		return err
	}
	output, err := pinned(r.ctx, r.all, append([]string{r.heatsink, "analyze", log, "--json"}, r.flags...)...).Output()
	if err != nil {
		return fmt.Errorf("heatsink analyze: %w", err)
	}
	var predicted analysis
	if err := json.Unmarshal(output, &predicted); err != nil {
		return err
	}
	kept, err := r.keptBySidecar(send)
	if err != nil {
		return err
	}
	off, target := 100*(predicted.KeptOffRedis-kept), ""
	if hasTarget {
		target = verdict(fmt.Sprint(mostPointsOff), math.Abs(off) <= mostPointsOff)
	}
	out.add(name, whole(predicted.Commands), percent(predicted.KeptOffRedis), percent(kept), fmt.Sprintf("%+.1f", off), target)
	return nil
}

// analysis is the start of what heatsink analyze prints.
type analysis struct {
	Commands     int     `json:"commands"`
	KeptOffRedis float64 `json:"kept_off_redis"`
}

// recordMonitor saves the log of traffic that goes straight to Redis.
func (r *rig) recordMonitor(path string, send traffic) error {
	log, err := os.Create(path)
	if err != nil {
		return err
	}
	defer log.Close()
	ctx, stop := context.WithCancel(r.ctx)
	cli := pinned(ctx, r.front, "redis-cli", "-h", loopback, "-p", r.redis.addr.port(), "monitor")
	cli.Stdout = log
	defer func() {
		stop()
		_ = cli.Wait() // it is killed, or was never started
	}()

	var size int64
	grown := func() (bool, error) {
		info, err := log.Stat()
		if err != nil {
			return false, err
		}
		before := size
		size = info.Size()
		return size > before, nil
	}
	err = send(r.redis.addr, func() error { return errors.Join(cli.Start(), waitUntil("MONITOR has begun", grown)) })
	for growing := true; growing && err == nil; growing, err = grown() {
		time.Sleep(200 * time.Millisecond) // redis-cli may be behind
	}
	return err
}

// keptBySidecar returns the share of the traffic that Redis does not run behind a new sidecar.
func (r *rig) keptBySidecar(send traffic) (float64, error) {
	heatsink, err := r.startHeatsink("tcp", r.front)
	if err != nil {
		return 0, err
	}
	count := func() (received, ran float64, err error) {
		if received, err = heatsink.commandsReceived(); err != nil {
			return 0, 0, err
		}
		total, err := r.control.info("stats", "total_commands_processed")
		return received, float64(total), err
	}
	var receivedBefore, ranBefore float64
	if err := send(heatsink.addr, func() (err error) {
		receivedBefore, ranBefore, err = count()
		return err
	}); err != nil {
		return 0, err
	}
	received, ran, err := count()
	return 1 - (ran-ranBefore)/(received-receivedBefore), err
}

// commandsReceived returns how many heatsink's clients have sent.
func (s *server) commandsReceived() (total float64, err error) {
	for _, path := range []string{"cache", "lane", "own", "rule"} {
		n, err := s.stat("commands_" + path)
		if err != nil {
			return 0, err
		}
		total += float64(n)
	}
	return total, nil
}
