package counter

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
	"heatsink/internal/redis/topology"
)

func recordName(k dbkey.Key) string  { return k.Beside("heatsink:counter:v2:") }
func holdName(k dbkey.Key) string    { return k.Beside("heatsink:whole:v2:") }
func saleName(k dbkey.Key) string    { return k.Beside("heatsink:sale:v2:") }
func format1Name(k dbkey.Key) string { return k.Beside("heatsink:counter:") }

// layout names the sub-keys of one epoch.
type layout struct {
	key   dbkey.Key
	epoch string
	tags  []string // the hash tag of each
}

func (l layout) subKey(shard int) string {
	return "heatsink:shard:{" + l.tags[shard] + "}:" + l.epoch + ":" + strconv.Itoa(shard) + ":" + l.key.Name
}

func (l layout) eachSubKey(s *script.Script, args ...string) []script.Call {
	calls := make([]script.Call, len(l.tags))
	for shard := range calls {
		calls[shard] = call(s, l.subKey(shard), args...)
	}
	return calls
}

// record is what Redis says of a key's epoch. A key without one has a nil record.
type record struct {
	layout
	closed bool // all is folded, and only the clearing up remains
	stock  bool
	credit cost

	// Ages, by Redis's clock.
	opened, folded, used time.Duration
}

func parseRecord(k dbkey.Key, reply redcon.RESP) *record {
	e := script.Elements(reply)
	if len(e) < 8 {
		return nil
	}
	age := func(i int) time.Duration { return time.Duration(e[i].Int()) * time.Millisecond }
	return &record{
		layout: layout{k, e[0].String(), strings.Fields(e[1].String())},
		closed: e[2].Int() == 1, stock: e[3].Int() == 1, credit: cost(e[4].Int()),
		opened: age(5), folded: age(6), used: age(7),
	}
}

// place returns the tags of n sub-keys, dealt out over the primaries. The key's own
// comes last, since it also does the folding. For a stock it gives out the lots, and
// so gets none if there are two others.
func place(m *topology.Map, k dbkey.Key, n int, stock bool) []string {
	home := k.Slot()
	var order []*topology.Shard
	slots := make(map[*topology.Shard][]int)
	for i := range topology.Slots {
		slot := (home + i) % topology.Slots
		if shard := m.Shard(slot); shard != nil {
			if slots[shard] == nil {
				order = append(order, shard)
			}
			slots[shard] = append(slots[shard], slot)
		}
	}
	if len(order) == 0 {
		return nil
	}
	if order = append(order[1:], order[0]); stock && len(order) > 2 {
		order = order[:len(order)-1]
	}
	tags := make([]string, n)
	for i := range tags {
		own := slots[order[i%len(order)]]
		tags[i] = topology.Tag(own[rand.N(len(own))])
	}
	return tags
}

func itoa(n int64) string { return strconv.FormatInt(n, 10) }
