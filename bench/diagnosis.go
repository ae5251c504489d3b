package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"heatsink/internal/config/rules"
	"heatsink/internal/control/insight"
	"heatsink/internal/control/state"
	"heatsink/localcache"
)

const (
	diagnosisMethod = "The peak resident size of a sidecar with a state directory, over 40 s of 20 named clients that pipeline reads of 300 hot keys and " +
		"of new keys in 20 families. The history is full from the start: a day of such minutes, and a week of such hours. " +
		"Every 5 s, the last minute's families and the last day's timeline are asked for. The baseline gets the same commands."

	diagnosisTime    = 40 * time.Second
	diagnosisClients = 20
	diagnosisTarget  = 16 * mebibyte
)

func diagnosisSection() section {
	t := newTable("Peak, MiB:", "Baseline:", "More:", "Target", "A day's timeline, ms:")
	return section{name: "Diagnosis", method: diagnosisMethod, tables: []*table{t}, rows: []row{
		{"a full history", func(r *rig) error { return measureDiagnosis(r, t) }},
	}}
}

func measureDiagnosis(r *rig, out *table) error {
	dir := filepath.Join(r.dir, "history")
	if err := r.unconfine(); err != nil {
		return err
	}
	if err := fillHistory(state.Dir(dir)); err != nil {
		return err
	}
	heatsink, err := r.startHeatsink("tcp", r.all, "--state-dir", dir)
	if err != nil {
		return err
	}
	var waits []float64
	peak, err := peakUnderMixedKeys(heatsink, func() error {
		var families, day map[string][]json.RawMessage
		if err := heatsink.get("/api/v1/families", &families); err != nil {
			return err
		}
		start := time.Now()
		err := heatsink.get("/api/v1/timeline?since=24h", &day)
		if waits = append(waits, micros(time.Since(start))/1000); err == nil && len(day["timeline"]) < 1400 {
			err = fmt.Errorf("the day has only %d minutes", len(day["timeline"]))
		}
		return err
	})
	if err != nil {
		return err
	}
	if r.baseline == "" {
		out.add(mebibytes(peak), "", "", "", whole(median(waits)))
		return nil
	}
	baseline, err := r.startSidecar("the baseline", r.redis, "tcp", r.all, r.baseline, "--state-dir", dir+"-baseline")
	if err != nil {
		return err
	}
	before, err := peakUnderMixedKeys(baseline, func() error { return nil })
	out.add(mebibytes(peak), mebibytes(before), mebibytes(peak-before), verdict("16 MiB more", peak-before < diagnosisTarget), whole(median(waits)))
	return err
}

func mixedKey(i int) string {
	if i%2 == 0 {
		return fmt.Sprintf("product:%d:detail", i/2%300)
	}
	return fmt.Sprintf("shop:%c:%d", 'g'+i/2%20, i)
}

// peakUnderMixedKeys calls ask every five seconds.
func peakUnderMixedKeys(s *server, ask func() error) (int64, error) {
	clients, err := dialMany(s.addr, diagnosisClients)
	if err != nil {
		return 0, err
	}
	defer closeAll(clients)
	var group errgroup.Group
	end := time.Now().Add(diagnosisTime)
	for n, c := range clients {
		group.Go(func() error {
			_, err := c.do("CLIENT", "SETNAME", fmt.Sprint("worker-", n))
			for from := n << 32; err == nil && time.Now().Before(end); from += 1000 {
				err = c.each(1000, func(i int) []string { return []string{"GET", mixedKey(from + i)} })
			}
			return err
		})
	}
	group.Go(func() (err error) {
		for tick := time.Tick(5 * time.Second); err == nil && (<-tick).Before(end); {
			err = ask()
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return 0, err
	}
	return s.peakMemory()
}

// fillHistory stores what a sidecar would have after a week of the same traffic.
func fillHistory(dir state.Dir) error {
	set, err := rules.NewSet(rules.Policy{}, nil)
	if err != nil {
		return err
	}
	history, now, day := insight.NewHistory(true), time.Now().Unix(), insight.Tiers()[0].Keep
	second := now - insight.Tiers()[1].Keep
	recorder := insight.NewRecorder(second, func() *rules.Set { return set }, func([]byte) localcache.Verdict { return localcache.Cached })
	for second < now {
		for i := range 4000 {
			client := insight.NewClient(fmt.Sprint("worker-", i%(diagnosisClients-1)), "127.0.0.1:50000", "default")
			recorder.Record(&insight.Command{Name: "get", Client: client, Weight: 100, Keys: []insight.Access{{Key: []byte(mixedKey(int(second)*4000 + i))}}})
		}
		if second += 60; second < now-day {
			second = min(second+3540, now-day)
		}
		history.Add(recorder.Take(second, 400_000, 200_000))
	}
	return history.Save(dir.SaveTraffic)
}
