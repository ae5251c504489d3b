package pusher

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/control/insight"
	"heatsink/internal/redis/script"
)

// The fleet's traffic is one summary for each minute and hour, which every sidecar adds to. So its size in Redis
// does not depend on the size of the fleet. Each is a hash with one field, since a fleet's user needs no right to strings.

const (
	// What a minute and an hour are trimmed to: 8.3 MiB for all.
	minuteBytes = 4 << 10
	hourBytes   = 16 << 10

	// addsPerSecond is about the most that a whole fleet adds to the history.
	addsPerSecond = 4
	// swapAttempts is how often a sidecar tries when others get in between.
	swapAttempts = 4
	swapPause    = 20 * time.Millisecond
	// periodsPerCall bounds a reply to 512 KiB.
	periodsPerCall = 32
)

// History is the fleet's history of traffic. Any goroutine may call anything.
type History struct {
	pusher     *Pusher
	read, swap *script.Script
}

// TrafficHistory returns a History that works while the Pusher runs.
func (p *Pusher) TrafficHistory() *History {
	return &History{pusher: p, read: script.Compose(sources, "history-read"), swap: script.Compose(sources, "history-swap")}
}

// TrafficInterval returns how many seconds of traffic are added at a time. Those up to a minute divide one.
func (h *History) TrafficInterval() int64 {
	for _, seconds := range [...]int64{2, 5, 15, 60, 300, 900} {
		if h.pusher.peers.Load() <= seconds*addsPerSecond {
			return seconds
		}
	}
	return 3600
}

func (h *History) tableOf(p insight.Period) table {
	return table{fmt.Sprintf("heatsink:fleet:v%d:{%s}:traffic:v%d:%d:%d", version, h.pusher.cfg.Name, insight.Version, p.Step, p.Start), "hash"}
}

// AddTraffic adds the traffic of an interval, and reports whether that may have been done. It changes s.
func (h *History) AddTraffic(ctx context.Context, start int64, s *insight.Summary) bool {
	var codec insight.Codec
	store, tiers := h.pusher.store, insight.Tiers()
	periods := [...]insight.Period{tiers[0].PeriodAt(start), tiers[1].PeriodAt(start)}
	tables := []table{h.tableOf(periods[0]), h.tableOf(periods[1])}
	s.AsOfMoment(start)
	for range swapAttempts {
		stored, err := store.ask(ctx, newCall(h.read, tables), len(tables))
		if err != nil {
			return false
		}
		var args []string
		for i, limit := range [...]int{minuteBytes, hourBytes} {
			sum, digest := h.decode(&codec, stored[i]), sha1.Sum([]byte(stored[i]))
			sum.Add(s)
			life := time.Duration(periods[i].Keep+periods[i].Step) * time.Second
			args = append(args, hex.EncodeToString(digest[:]), string(codec.EncodeWithin(sum, limit)), script.Millis(life))
		}
		replies, err := store.do(ctx, newCall(h.swap, tables, args...))
		if err != nil { // unless Redis has refused it, another attempt could count it twice
			return replies[0].Type != redcon.Error
		}
		if slices.Equal(texts(replies[0]), []string{"1"}) {
			return true
		}
		clock.Sleep(ctx, rand.N(swapPause))
	}
	return false
}

// decode takes what is malformed for no traffic.
func (h *History) decode(codec *insight.Codec, stored string) *insight.Summary {
	if stored != "" {
		if s, err := codec.Decode([]byte(stored)); err == nil {
			return s
		}
		h.pusher.store.malformed.Add(1)
	}
	return new(insight.Summary)
}

// ReadTraffic adds the periods of its range to f.
func (h *History) ReadTraffic(ctx context.Context, f *insight.Findings) error {
	now := time.Now().Unix()
	tier := insight.TierFor(f.Since, now)
	var periods []insight.Period
	for p := tier.PeriodAt(max(f.Since, now-tier.Keep)); p.Start <= min(f.Until, now); p.Start += p.Step {
		periods = append(periods, p)
	}
	var codec insight.Codec
	for page := range slices.Chunk(periods, periodsPerCall) {
		var tables []table
		for _, p := range page {
			tables = append(tables, h.tableOf(p))
		}
		stored, err := h.pusher.store.ask(ctx, newCall(h.read, tables), len(tables))
		if err != nil {
			return err
		}
		for i, p := range page {
			f.Add(p, h.decode(&codec, stored[i]))
		}
	}
	return nil
}
