package pusher

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

const (
	// maxPeers bounds the peers that are stored. Those heard from longest ago go first.
	maxPeers = 32768
	// maxPages is more than the longest list has.
	maxPages = 1024
	// leaveTime is how long a stop waits to take the sidecar off the list.
	leaveTime = 250 * time.Millisecond
)

// Details is what a sidecar tells its peers of itself.
type Details struct {
	Host           string  `json:"host"`
	Admin          string  `json:"admin"`
	Version        string  `json:"version"`
	RulesDigest    string  `json:"rules_digest"`
	Mode           string  `json:"mode"`
	UptimeSeconds  int64   `json:"uptime_seconds"`
	Clients        int     `json:"clients"`
	HotKeys        int     `json:"hot_keys"`
	CommandsPerSec float64 `json:"commands_per_sec"`
	SentPerSec     float64 `json:"sent_per_sec"`
	HitRatio       float64 `json:"hit_ratio"`
}

// Peer is a sidecar of the fleet.
type Peer struct {
	ID     string
	Silent time.Duration // since it last spoke
	Details
}

// Peers returns the sidecars that have spoken lately, this one included, in any order.
func (p *Pusher) Peers(ctx context.Context) ([]Peer, error) {
	peers := map[string]Peer{}
	err := p.store.scan(ctx, p.store.peers, p.store.peerDetails, 0, func(now int64, id string, _ int64, details string) bool {
		at, text, _ := strings.Cut(details, " ")
		peer := Peer{ID: id, Silent: time.Duration(max(now-number(at), 0)) * time.Millisecond}
		ok := json.Unmarshal([]byte(text), &peer.Details) == nil
		if ok {
			peers[id] = peer
		}
		return ok
	})
	return slices.Collect(maps.Values(peers)), err
}

func (p *Pusher) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTime)
	defer cancel()
	s := p.store
	_, _ = s.do(ctx, newCall(s.leave, []table{s.peers, s.peerDetails}, p.cfg.ID)) // or else its entry runs out
}

// Past is a key that has been hot in the fleet.
type Past struct {
	dbkey.Key
	First, Last time.Duration // how long ago it was first and last announced
	Times       int           // that it turned hot

	Accesses, Writes, Bytes float64 // a second, at its busiest announcement
}

// History returns the keys that were announced within the given time, in any order.
func (p *Pusher) History(ctx context.Context, within time.Duration) ([]Past, error) {
	keys := map[dbkey.Key]Past{}
	err := p.store.scan(ctx, p.store.history, p.store.historyDetails, -within, func(now int64, member string, last int64, details string) bool {
		var past Past
		var first int64
		var named bool
		past.Key, named = parseMember(member)
		if _, err := fmt.Sscan(details, &first, &past.Times, &past.Accesses, &past.Writes, &past.Bytes); err != nil || !named {
			return false
		}
		past.First, past.Last = time.Duration(now-first)*time.Millisecond, time.Duration(now-last)*time.Millisecond
		keys[past.Key] = past
		return true
	})
	return slices.Collect(maps.Values(keys)), err
}

// scan visits each member of index whose score is at least from past Redis's
// time, perhaps twice. visit reports whether the member is well formed.
func (s *store) scan(ctx context.Context, index, details table, from time.Duration,
	visit func(now int64, member string, score int64, details string) bool,
) error {
	cursor := "0"
	for range maxPages {
		reply, err := s.ask(ctx, newCall(s.page, []table{index, details}, cursor, script.Millis(from)), 2)
		if err != nil {
			return err
		}
		for item := range slices.Chunk(reply[2:], 3) {
			if len(item) < 3 || !visit(number(reply[1]), item[0], number(item[1]), item[2]) {
				s.malformed.Add(1)
			}
		}
		if cursor = reply[0]; cursor == "0" {
			break
		}
	}
	return nil
}

// Load is a key's traffic a second, summed over the fleet.
type Load struct {
	dbkey.Key
	Hot                           bool
	Accesses, Writes, Hits, Bytes float64
}

// Top returns the fleet's hot keys and its busiest others, in any order.
func (p *Pusher) Top(ctx context.Context) ([]Load, error) {
	s := p.store
	calls := make([]call, s.shards())
	for i := range calls {
		counts, _, top := s.shard(i)
		calls[i] = newCall(s.top, []table{counts, top})
	}
	replies, err := s.do(ctx, calls...)
	if err != nil {
		return nil, err
	}
	loads := map[dbkey.Key]Load{}
	for key := range p.hotSet() {
		loads[key] = Load{Key: key, Hot: true}
	}
	for _, reply := range replies {
		for item := range slices.Chunk(texts(reply), 5) {
			_, member, _ := strings.Cut(item[0], ":")
			key, ok := parseMember(member)
			if !ok || len(item) < 5 {
				s.malformed.Add(1)
				continue
			}
			load := loads[key]
			load.Key = key
			for i, sum := range []*float64{&load.Accesses, &load.Writes, &load.Hits, &load.Bytes} {
				rate, _ := strconv.ParseFloat(item[1+i], 64) // top.lua has formatted it
				*sum += rate
			}
			loads[key] = load
		}
	}
	return slices.Collect(maps.Values(loads)), nil
}
