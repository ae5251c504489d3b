package pusher

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

const (
	// maxCounts bounds the keys that a shard counts. Those reported longest ago go first.
	maxCounts = 16384
	// topSize is how many of its busiest keys a shard can list.
	topSize = 256
	// maxOwed bounds the announcements kept while they cannot be made. The oldest go.
	maxOwed = 256
)

// Count is a key's accesses since it was last reported, and the policy that
// judges the fleet's sum of them.
type Count struct {
	dbkey.Key
	Accesses            uint64
	Writes, Hits, Bytes float32 // of those accesses

	Threshold    int
	Window, Hold time.Duration
}

// renewal is how often a key that stays over its threshold is announced again. It is
// also how long the key stays cold if the sidecar that was to announce it dies.
func (c Count) renewal() time.Duration { return clamp(c.Hold/4, 500*time.Millisecond, 30*time.Second) }

// life is how long an announcement lasts: the key may stay over its threshold
// until just before the next, and for a window after its last access.
func (c Count) life() time.Duration { return c.renewal() + c.Window + c.Hold }

// field names a count. Sidecars that disagree on a key's window keep separate sums.
func (c Count) field() string { return script.Millis(c.Window) + ":" + c.Member() }

// appendFigures packs what count.lua unpacks.
func (c Count) appendFigures(b []byte) []byte {
	le := binary.LittleEndian
	for _, n := range []uint64{c.Accesses, uint64(c.Threshold), uint64(c.Window.Milliseconds())} {
		b = le.AppendUint32(b, uint32(min(max(n, 1), math.MaxInt32)))
	}
	b = le.AppendUint64(b, math.Float64bits(float64(c.renewal().Milliseconds())))
	for _, x := range []float32{c.Writes, c.Hits, c.Bytes} {
		b = le.AppendUint32(b, math.Float32bits(x))
	}
	return b
}

// report sends the sidecar's counts until ctx ends. A report that fails is not
// repeated, since it may have been counted.
func (p *Pusher) report(ctx context.Context) {
	select {
	case <-p.joined: // the pace and the number of shards are known
	case <-ctx.Done():
	}
	var owed []promotion
	for clock.Sleep(ctx, jitter(p.pace().Report)) {
		due, err := p.sendCounts(ctx, p.cfg.Sidecar.Counts(p.pace().Quota))
		// Nobody else is told to announce these, so they are kept until that is done.
		owed = append(owed, due...)
		owed = owed[max(len(owed)-maxOwed, 0):]
		failure := p.promote(ctx, owed)
		if failure == nil {
			owed = nil
		}
		p.note(ctx, reporting, errors.Join(err, failure))
		if err != nil || failure != nil {
			clock.Sleep(ctx, retryPause)
		}
	}
}

// sendCounts returns the keys that this sidecar must announce, also with an error.
func (p *Pusher) sendCounts(ctx context.Context, counts []Count) (due []promotion, err error) {
	if len(counts) == 0 {
		return nil, nil
	}
	s := p.store
	byShard := make([][]Count, s.shards())
	for _, c := range counts {
		i := s.shardOf(c.Key)
		byShard[i] = append(byShard[i], c)
	}
	var calls []call
	var sent [][]Count
	for i, part := range byShard {
		if len(part) > 0 {
			calls, sent = append(calls, s.countCall(i, part)), append(sent, part)
		}
	}
	replies, err := s.do(ctx, calls...)
	if err == nil {
		p.reports.Add(1)
		p.keysReported.Add(uint64(len(counts)))
	}
	for i, reply := range replies {
		for item := range slices.Chunk(texts(reply), 4) {
			if place := number(item[0]); len(item) == 4 && uint64(place) < uint64(len(sent[i])) {
				count, rates := sent[i][place], fmt.Sprint(max(number(item[1]), 0), max(number(item[2]), 0), max(number(item[3]), 0))
				due = append(due, promotion{count.Key, time.Now().Add(count.life()), rates})
			}
		}
	}
	return due, err
}

func (s *store) countCall(shard int, counts []Count) call {
	args := []string{strconv.Itoa(maxCounts), strconv.Itoa(topSize), ""}
	var figures []byte
	for _, c := range counts {
		figures, args = c.appendFigures(figures), append(args, c.field())
	}
	args[2] = string(figures)
	hash, ends, top := s.shard(shard)
	return newCall(s.count, []table{hash, ends, top}, args...)
}
