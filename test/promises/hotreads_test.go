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
	"heatsink/internal/testutil/sidecartest"
)

// It runs alone, since what gets through before the first fill depends on how the
// processors are shared. The threshold is lowered with the length of the run.
func TestBenchmarkOfOneKeyHardlyReachesRedis(t *testing.T) {
	redistest.Slow(t, "redis-benchmark")
	const requests = 15000
	redis := redistest.Start(t)
	sidecar := sidecartest.Start(t, redis.Addr, "--threshold", "15")
	r := &rig{Sidecar: sidecar, t: t, redis: redis, direct: redistest.Dial(t, redis.Addr)}
	r.run(r.direct, "SET string v", "HSET hash a 1 b 2", "ZADD board 1 a 2 b")
	host, port, err := net.SplitHostPort(r.Addr)
	if err != nil {
		t.Fatal(err)
	}
	r.heat(r.client(), "GET warm")
	for _, read := range []string{"GET string", "HGETALL hash", "ZREVRANGE board 0 9 WITHSCORES", "GET missing"} {
		args := words(read)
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
		if k := r.listed(args[1]); !k.Hot || k.Action != "cached" {
			t.Errorf("%s is listed as %+v", args[1], k)
		}
	}
}

func (r *rig) storeEveryType() {
	r.t.Helper()
	r.run(r.direct, "SET string hello EX 1000", "HSET hash a 1 b 2", "RPUSH list a b", "SADD set 1 2", "ZADD zset 1 a 2.5 b",
		"SETBIT bits 9 1", "GEOADD geo 13.4 52.5 a 2.35 48.85 b", "PFADD hll a b", "XADD stream 1-1 f v")
}

func TestEveryCacheableTypeGetsHits(t *testing.T) {
	t.Parallel()
	for _, hello := range []string{"HELLO 2", "HELLO 3"} {
		t.Run(hello, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			r.storeEveryType()
			r.run(r.direct, hello)
			c := r.client(hello)
			for _, read := range []string{
				"GET string", "STRLEN string", "GETRANGE string 1 2", "TYPE string", "MGET string missing hash",
				"GET missing", "HGETALL missing", "EXISTS missing",
				"HGETALL hash", "HGET hash a", "HMGET hash a c", "HLEN hash",
				"LRANGE list 0 -1", "LINDEX list 1", "LLEN list",
				"SMEMBERS set", "SISMEMBER set 1", "SCARD set",
				"ZRANGE zset 0 -1 WITHSCORES", "ZREVRANGE zset 0 0", "ZSCORE zset b", "ZRANK zset b",
				"GETBIT bits 9", "BITCOUNT bits", "GEOPOS geo a", "GEODIST geo a b", "PFCOUNT hll",
			} {
				if got, want := r.heat(c, read), do(r.direct, read); got != want {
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
	c := r.client()
	r.heat(c, "GET string")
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
		r.expectNoHits(c, read, "")
		if name, _, _ := strings.Cut(read, " "); r.redis.Calls(name) < 50 {
			t.Errorf("%s did not reach Redis each time", read)
		}
	}
}

func TestClientWithStateOfItsOwnGetsNoHits(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.heat(r.client("SET k v"), "GET k")
	for setup, want := range map[string]string{"WATCH other": bulk("v"), "MULTI": "+QUEUED", "CLIENT TRACKING ON": bulk("v")} {
		c := r.client()
		r.run(c, setup)
		r.expectNoHits(c, "GET k", want)
		r.expectNoHits(c, "GET only:"+words(setup)[0], "")
		r.awaitReason("only:"+words(setup)[0], "its readers are in WATCH or MULTI")
	}
}

func TestKeyWrittenAsOftenAsReadIsHardlyFilled(t *testing.T) {
	t.Parallel()
	const rounds = 500
	r := start(t)
	c := r.client()
	r.heat(c, "GET warm")
	before := r.Stats().Fills
	for i := range rounds {
		r.run(c, "INCR n")
		r.expect(c, "GET n", bulk(strconv.Itoa(i+1)))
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
	c := r.client("SET k v")
	r.heat(c, "GET k")
	const rounds, depth = 10, 30
	for range rounds {
		r.eventually("a hit", func() bool { _, hit := r.Hit(c, "GET", "k"); return hit })
		release := r.relay.Hold(lane, redistest.ToClient)
		send(c, append([]string{"DBSIZE"}, repeated(depth, "GET k")...)...)
		r.awaitHeld(lane)
		r.call("POST", "/api/v1/evict", `{"keys": ["k"]}`)
		release()
		r.expectNext(c, append([]string{integer(1)}, repeated(depth, bulk("v"))...)...)
	}
	if keys := r.Keys(); len(keys) != 1 || keys[0].HitRatio > 0.3 {
		t.Errorf("listed as %+v, after %d hits", keys, r.Traffic().Cache)
	}
}
