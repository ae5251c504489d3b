package promises

import (
	"context"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// It runs alone, since what gets through before the first fill depends on how the
// processors are shared. The threshold is lowered with the length of the run.
func TestBenchmarkOfOneKeyHardlyReachesRedis(t *testing.T) {
	redistest.Slow(t, "redis-benchmark")
	const requests = 15000
	redis := redistest.Start(t)
	sidecar := rig.Start(t, redis.Addr, "--threshold", "15")
	r := &relayed{Sidecar: sidecar, redis: redis, direct: redistest.Dial(t, redis.Addr)}
	r.direct.Run("SET string v", "HSET hash a 1 b 2", "ZADD board 1 a 2 b")
	host, port, err := net.SplitHostPort(r.Addr)
	if err != nil {
		t.Fatal(err)
	}
	r.Heat(r.Client(), "GET", "warm")
	for _, read := range []string{"GET string", "HGETALL hash", "ZREVRANGE board 0 9 WITHSCORES", "GET missing"} {
		args := redistest.Words(read)
		before := redis.Calls(args[0])
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		flags := []string{"-h", host, "-p", port, "-q", "-c", "50", "-n", strconv.Itoa(requests)}
		out, err := exec.CommandContext(ctx, "redis-benchmark", append(flags, args...)...).CombinedOutput()
		if cancel(); err != nil {
			t.Fatalf("redis-benchmark: %v\n%s", err, out)
		}
		reached := redis.Calls(args[0]) - before
		if t.Logf("%s: %d of %d reached Redis", read, reached, requests); reached > requests/100 {
			t.Fail()
		}
		if k := r.Listed(args[1]); !k.Hot || k.Action != "cached" {
			t.Errorf("%s is listed as %+v", args[1], k)
		}
	}
}

func (r *relayed) storeEveryType() {
	r.T.Helper()
	r.direct.Run("SET string hello EX 1000", "HSET hash a 1 b 2", "RPUSH list a b", "SADD set 1 2", "ZADD zset 1 a 2.5 b",
		"SETBIT bits 9 1", "GEOADD geo 13.4 52.5 a 2.35 48.85 b", "PFADD hll a b", "XADD stream 1-1 f v")
}

func TestEveryCacheableTypeGetsHits(t *testing.T) {
	t.Parallel()
	for _, hello := range []string{"HELLO 2", "HELLO 3"} {
		t.Run(hello, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			r.storeEveryType()
			r.direct.Run(hello)
			c := r.Client(hello)
			for _, read := range []string{
				"GET string", "STRLEN string", "GETRANGE string 1 2", "TYPE string", "MGET string missing hash",
				"GET missing", "HGETALL missing", "EXISTS missing",
				"HGETALL hash", "HGET hash a", "HMGET hash a c", "HLEN hash",
				"LRANGE list 0 -1", "LINDEX list 1", "LLEN list",
				"SMEMBERS set", "SISMEMBER set 1", "SCARD set",
				"ZRANGE zset 0 -1 WITHSCORES", "ZREVRANGE zset 0 0", "ZSCORE zset b", "ZRANK zset b",
				"GETBIT bits 9", "BITCOUNT bits", "GEOPOS geo a", "GEODIST geo a b", "PFCOUNT hll",
			} {
				if got, want := r.Heat(c, redistest.Words(read)...), r.direct.Ask(read); got != want {
					t.Errorf("%s: the cache gave %q, and Redis %q", read, got, want)
				}
			}
		})
	}
}

func TestUncacheableReadsAlwaysReachRedis(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.storeEveryType()
	c := r.Client()
	r.Heat(c, "GET", "string")
	reads := []string{
		"TOUCH string", "TTL string", "OBJECT IDLETIME string", "DUMP string", "GETEX string",
		"SRANDMEMBER set", "HRANDFIELD hash", "ZRANDMEMBER zset", "SSCAN set 0", "SUNION set missing",
		"XINFO STREAM stream", "XLEN stream", "XRANGE stream - +", "SORT set BY weight:*", "EXISTS string hash",
		"LLEN string", // an error
	}
	if r.redis.AtLeast(7, 0) {
		reads = append(reads, "SORT_RO set BY weight:*")
	}
	for _, read := range reads {
		r.ExpectNoHits(c, read, "")
		if name, _, _ := strings.Cut(read, " "); r.redis.Calls(name) < 50 {
			t.Errorf("%s did not reach Redis each time", read)
		}
	}
}

func TestClientWithStateOfItsOwnGetsNoHits(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.Heat(r.Client("SET k v"), "GET", "k")
	for setup, want := range map[string]string{"WATCH other": rig.Bulk("v"), "MULTI": "+QUEUED", "CLIENT TRACKING ON": rig.Bulk("v")} {
		c := r.Client()
		c.Run(setup)
		r.ExpectNoHits(c, "GET k", want)
		r.ExpectNoHits(c, "GET only:"+redistest.Words(setup)[0], "")
		r.awaitReason("only:"+redistest.Words(setup)[0], "its readers are in WATCH or MULTI")
	}
}

func TestKeyWrittenAsOftenAsReadIsHardlyFilled(t *testing.T) {
	t.Parallel()
	const rounds = 500
	r := start(t)
	c := r.Client()
	r.Heat(c, "GET", "warm")
	before := r.Stats().Fills
	for i := range rounds {
		c.Run("INCR n")
		c.Expect("GET n", rig.Bulk(strconv.Itoa(i+1)))
	}
	if fills := r.Stats().Fills - before; fills > rounds/10 {
		t.Errorf("%d fills for %d reads", fills, rounds)
	}
	r.awaitReason("n", "written about as often")
}

// Hits that wait behind a held command end meanwhile, and Redis answers them after all.
func TestHitRatioLeavesOutHitsThatRedisAnsweredAfterAll(t *testing.T) {
	t.Parallel()
	r := start(t)
	c := r.Client("SET k v")
	r.Heat(c, "GET", "k")
	const rounds, depth = 10, 30
	for range rounds {
		r.Eventually("a hit", func() bool { _, hit := r.Hit(c, "GET", "k"); return hit })
		release := r.relay.Hold(lane, redistest.ToClient)
		c.SendPipeline(append([]string{"DBSIZE"}, repeated(depth, "GET k")...)...)
		r.awaitHeld(lane)
		r.API(`POST /evict {"keys": ["k"]}`)
		release()
		c.ExpectNext(append([]string{rig.Integer(1)}, repeated(depth, rig.Bulk("v"))...)...)
	}
	if keys := r.Keys(); len(keys) != 1 || keys[0].HitRatio > 0.3 {
		t.Errorf("listed as %+v, after %d hits", keys, r.Traffic().CommandsCache)
	}
}
