package counters

import (
	"strconv"
	"testing"

	"heatsink/internal/redis/topology"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// leaveFormat1 stores what the first release left of a key in mid-epoch. Its first sub-key is ahead of the
// record, the second is folded, the third has been rolled back, and the fourth was never used.
func (r *redis) leaveFormat1(key, quota, field, sign string) {
	do := func(args ...string) { r.Owner(args[1]).Do(args...) }
	do("HSET", "heatsink:counter:{"+topology.Tag(topology.Slot([]byte(key)))+"}:"+key,
		"v", "1", "epoch", "OLD", "tags", "1 2 3 4", "quota", quota, "units", "1000", "opened", "1", "folded", "1", "moved", "1",
		"seq:0", "2", "sum:0:"+field, sign+"20", "seq:1", "3", "sum:1:"+field, sign+"30", "seq:2", "4", "sum:2:"+field, sign+"40")
	for shard, sums := range [][]string{{"seq", "5", field, sign + "27"}, {"seq", "3", field, sign + "30"}, {"seq", "1", field, sign + "10"}, {"seq", "0"}} {
		name := "heatsink:shard:{" + strconv.Itoa(shard+1) + "}:OLD:" + strconv.Itoa(shard) + ":" + key
		do(append([]string{"HSET", name, "v", "1"}, sums...)...)
	}
	do("ZADD", "heatsink:counters:v1", "9000000000000000", "0:"+key) // as if its sidecar still ran
}

func (r *redis) leaveThree() {
	r.Owner("likes:1").Do("SET", "likes:1", "1000")
	r.leaveFormat1("likes:1", "0", "s", "")
	r.Owner("likes:2").Do("HSET", "likes:2", "up", "1000")
	r.leaveFormat1("likes:2", "0", "f:up", "")
	r.Owner("stock:1").Do("SET", "stock:1", "1000")
	r.leaveFormat1("stock:1", "250", "s", "-")
}

func TestTheFirstCommandFoldsWhatFormat1Left(t *testing.T) {
	onBoth(t, func(r *redis) {
		r.leaveThree()
		r.sidecar().Dial().ExpectPipeline("GET likes:1", bulk(1007), "HVALS likes:2", "*1\r\n"+bulk(1007),
			"HEATSINK.TAKE stock:1 994", rig.Integer(0), "HEATSINK.TAKE stock:1 993", rig.Integer(1), "GET likes:1", bulk(1007))
		if left := r.subKeys(); len(left) > 0 {
			r.T.Errorf("%q are left", left)
		}
	})
}

func TestASidecarWithNoRuleFoldsWhatFormat1Left(t *testing.T) {
	r := single(t)
	r.leaveThree()
	server := r.Servers[0]
	server.Do("ZUNIONSTORE", "heatsink:counters:v1", "1", "heatsink:counters:v1", "WEIGHTS", "0")
	rig.Start(t, r.Addr)
	redistest.Eventually(t, "the index is empty", func() bool { return server.Do("EXISTS", "heatsink:counters:v1") == rig.Integer(0) })
	redistest.Dial(t, r.Addr).ExpectPipeline("GET likes:1", bulk(1007), "HGET likes:2 up", bulk(1007), "GET stock:1", bulk(993), "KEYS heatsink:shard:*", "*0")
}
