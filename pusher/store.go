package pusher

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/tidwall/redcon"

	"heatsink/internal/control/held"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/direct"
	"heatsink/internal/redis/script"
)

const (
	// version is in every key's and channel's name and in every message. Sidecars
	// that differ in it form separate fleets. The items have their own: see itemField.
	version = 1
	// clusterShards is how many slots the counts are spread over in a cluster.
	clusterShards = 16
)

//go:embed lua/*.lua
var sources embed.FS

// A table is one of the fleet's keys in Redis.
type table struct{ name, kind string }

// store is the fleet's data in Redis. All but the counts lie in one slot, so
// that one script can change them and number the message that says so.
type store struct {
	client  *direct.Client
	config  direct.Config
	fleet   string
	channel string

	state, hot, history, historyDetails, peers, peerDetails table

	count, top, promote, hotSet, roll, beat, leave, page, read, write, evict, mend *script.Script

	errors, malformed atomic.Uint64
}

func newStore(fleet string, config direct.Config) *store {
	home := func(name, kind string) table { return homeTable(fleet, name, kind) }
	return &store{
		client: direct.New(config), config: config, fleet: fleet,
		// Channels are the same in every database.
		channel: fmt.Sprintf("heatsink:fleet:v%d:%s:%d", version, fleet, config.DB),

		state: home("state", "hash"), hot: home("hot", "zset"),
		history: home("history", "zset"), historyDetails: home("history-details", "hash"),
		peers: home("peers", "zset"), peerDetails: home("peer-details", "hash"),

		count: load("count"), top: load("top"), promote: load("promote"), hotSet: load("hot"),
		roll: load("roll"), beat: load("beat"), leave: load("leave"), page: load("page"), read: load("read"),
		write: load("write"), evict: load("evict"), mend: load("mend"),
	}
}

// homeTable returns a table in the slot of the fleet's state.
func homeTable(fleet, name, kind string) table {
	return table{fmt.Sprintf("heatsink:fleet:v%d:{%s}:%s", version, fleet, name), kind}
}

func load(name string) *script.Script { return script.Compose(sources, script.Clock, "common", name) }

// shards is 1 unless the fleet's Redis is known to be a cluster.
func (s *store) shards() int {
	if m := s.config.Topology.Map(); m != nil && m.Cluster {
		return clusterShards
	}
	return 1
}

func (s *store) shardOf(key dbkey.Key) int {
	return int(crc32.ChecksumIEEE([]byte(key.Name)) % uint32(s.shards()))
}

func (s *store) shard(i int) (counts, ends, top table) {
	prefix := fmt.Sprintf("heatsink:fleet:v%d:{%s:%d}:", version, s.fleet, i)
	return table{prefix + "counts", "hash"}, table{prefix + "ends", "zset"}, table{prefix + "top", "zset"}
}

// A call is a script's call, with the tables that it uses.
type call struct {
	script.Call
	tables []table
}

func newCall(s *script.Script, tables []table, args ...string) call {
	keys := make([]string, len(tables))
	for i, t := range tables {
		keys[i] = t.name
	}
	return call{script.Call{Script: s, Keys: keys, Args: args}, tables}
}

// do returns a reply for each call, also with an error. If something else has
// been stored under one of the fleet's names, it is removed, so that the next
// attempt works.
func (s *store) do(ctx context.Context, calls ...call) ([]redcon.RESP, error) {
	plain := make([]script.Call, len(calls))
	for i, c := range calls {
		plain[i] = c.Call
	}
	runner := s.client.Runner(ctx)
	replies, err := script.RunAll(runner, plain...)
	if err == nil {
		return replies, nil
	}
	s.errors.Add(1)
	if replies == nil {
		return make([]redcon.RESP, len(calls)), err
	}
	for i, c := range calls {
		if replies[i].Type != redcon.Error || !strings.Contains(replies[i].String(), "WRONGTYPE") {
			continue
		}
		s.malformed.Add(1)
		kinds := make([]string, len(c.tables))
		for j, t := range c.tables {
			kinds[j] = t.kind
		}
		_, _ = newCall(s.mend, c.tables, kinds...).Run(runner) // if it fails, the next attempt comes here again
	}
	return replies, err
}

// ask sends a call whose reply is a list with at least so many items.
func (s *store) ask(ctx context.Context, c call, least int) ([]string, error) {
	replies, err := s.do(ctx, c)
	if err != nil {
		return nil, err
	}
	items := texts(replies[0])
	if len(items) < least {
		s.malformed.Add(1)
		return nil, errors.New("a script's reply is malformed")
	}
	return items, nil
}

// texts returns the items of a list, or none for any other reply.
func texts(reply redcon.RESP) (items []string) {
	if reply.Type == redcon.Array {
		for _, e := range script.Elements(reply) {
			items = append(items, e.String())
		}
	}
	return items
}

func parseMember(member string) (dbkey.Key, bool) {
	key, ok := dbkey.ParseMember(member)
	return key, ok && held.Valid(key)
}

// number returns 0 for what is not a whole number.
func number(text string) int64 {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n
	}
	return 0
}
