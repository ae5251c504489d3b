package pusher

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"heatsink/internal/control/held"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

const (
	// MaxHot bounds the fleet's hot set. A further key waits for one to cool.
	MaxHot = 4096
	// maxTTL is above the longest hold.
	maxTTL = 2 * 365 * 24 * time.Hour

	maxHistory  = 10_000
	historyLife = 7 * 24 * time.Hour
)

// Hot is a key that is hot in the fleet.
type Hot struct {
	dbkey.Key
	TTL time.Duration
}

func newHot(key dbkey.Key, ttlMillis int64) (Hot, bool) {
	return Hot{key, time.Duration(ttlMillis) * time.Millisecond}, held.Valid(key) && ttlMillis > 0 && ttlMillis <= maxTTL.Milliseconds()
}

// A promotion is an announcement that has yet to be made.
type promotion struct {
	key   dbkey.Key
	until time.Time
	rates string // accesses, writes and bytes a second; "" for a key that is put back after a loss
}

// promote stores keys as hot, and announces them. It may be repeated.
func (p *Pusher) promote(ctx context.Context, all []promotion) error {
	s := p.store
	for batch := range slices.Chunk(all, maxMessageKeys) {
		var message body
		var args []string
		for _, due := range batch {
			if ttl := time.Until(due.until); ttl >= time.Millisecond {
				message.Hot = append(message.Hot, keyJSON{[]byte(due.key.Name), due.key.DB, ttl.Milliseconds()})
				args = append(args, due.key.Member(), script.Millis(ttl), due.rates)
			}
		}
		args = append([]string{s.channel, message.encode(), strconv.Itoa(MaxHot), strconv.Itoa(maxHistory), script.Millis(historyLife)}, args...)
		if _, err := s.do(ctx, newCall(s.promote, []table{s.state, s.hot, s.history, s.historyDetails}, args...)); err != nil {
			return err
		}
	}
	return nil
}

// heat notes keys as hot, and tells the sidecar.
func (p *Pusher) heat(keys []Hot) {
	now := time.Now()
	p.mu.Lock()
	if len(p.hot)+len(keys) > MaxHot {
		maps.DeleteFunc(p.hot, func(_ dbkey.Key, until time.Time) bool { return !until.After(now) })
	}
	for _, h := range keys {
		if _, again := p.hot[h.Key]; again || len(p.hot) < MaxHot {
			p.hot[h.Key] = now.Add(h.TTL)
		}
	}
	p.mu.Unlock()
	p.cfg.Sidecar.Heat(keys)
}

// hotSet returns a copy of the hot set as this sidecar knows it.
func (p *Pusher) hotSet() map[dbkey.Key]time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.hot, func(_ dbkey.Key, until time.Time) bool { return time.Until(until) <= 0 })
	return maps.Clone(p.hot)
}

// catchUp reads the hot set in place of the messages that were missed, and puts
// back what Redis has lost of it.
func (f *follower) catchUp(ctx context.Context) error {
	s := f.store
	reply, err := s.ask(ctx, newCall(s.hotSet, []table{s.state, s.hot}, strconv.Itoa(MaxHot)), 3)
	if err != nil {
		return err
	}
	stored, evicted := position{reply[0], number(reply[1])}, number(reply[2])
	lost := f.hotSet()
	var keys []Hot
	for pair := range slices.Chunk(reply[3:], 2) {
		key, named := parseMember(pair[0])
		if hot, ok := newHot(key, number(pair[len(pair)-1])); named && ok {
			keys = append(keys, hot)
			delete(lost, key)
		} else {
			s.malformed.Add(1)
		}
	}
	f.heat(keys)

	if f.at != (position{}) {
		f.repairs.Add(1)
		if !stored.continues(f.at) || evicted > f.at.seq {
			f.cfg.Sidecar.EvictAll()
		}
	}
	f.at = stored
	var back []promotion
	for key, until := range lost {
		if time.Until(until) > time.Second { // or else it has only just ended there
			back = append(back, promotion{key: key, until: until})
		}
	}
	return f.promote(ctx, back)
}
