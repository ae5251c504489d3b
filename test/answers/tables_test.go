package answers

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

func TestHotReadsFollowEveryWayOfWriting(t *testing.T) {
	t.Parallel()
	const sources = "SET text 7 | RPUSH list 3 1 2 | SADD set 2 3 | ZADD zset 5 b 6 c | PFADD hll x y | GEOADD geo 13 38 p"
	kinds := []struct{ name, create, read, writes string }{
		{"any key", "SET k 1", "GET k", `DEL other k; UNLINK k; RENAME k other; RENAME text k; RENAMENX k other;
			COPY text k REPLACE; MOVE k 1; SWAPDB 0 1; FLUSHDB; FLUSHALL ASYNC; EXPIRE k 0; PEXPIRE k -1; EXPIREAT k 1;
			PEXPIREAT k 1; EVAL "redis.call('del',KEYS[2])" 2 other k; MULTI | DEL k | EXEC`},
		{"string", "SET k 1", "MGET text k", `SET k 2; SET k 2 XX GET; SETEX k 999 2; PSETEX k 999000 2; GETSET k 2; GETDEL k;
			GETEX k PXAT 1; MSET other 1 k 2; MSETEX 1 k 2; DELEX k; DELIFEQ k 1; APPEND k 2; SETRANGE k 1 2; INCR k; DECR k;
			INCRBY k 2; DECRBY k 2; INCRBYFLOAT k 0.5; SETBIT k 6 1; BITFIELD k SET u8 0 65; BITOP NOT k text`},
		{"missing key", "DEL k", "TYPE k", `SETNX k 1; MSETNX other 1 k 2; COPY list k; RENAMENX set k; XADD k 1-1 f v;
			XGROUP CREATE k g $ MKSTREAM; SORT list STORE k; SORT list LIMIT 0 1 store other STORE k`},
		{"hash", "HSET k f 1", "HGETALL k", `HSET k g 2; HSETNX k g 2; HMSET k f 2; HDEL k f; HINCRBY k f 1;
			HINCRBYFLOAT k f 0.5; HGETDEL k FIELDS 1 f; HPEXPIREAT k 1 FIELDS 1 f; HSETEX k FIELDS 1 g 2`},
		{"list", "RPUSH k a b", "LRANGE k 0 -1", `LPUSH k c; RPUSH k c; LPUSHX k c; RPUSHX k c; LPOP k; RPOP k; LSET k 0 c;
			LINSERT k BEFORE b c; LREM k 0 a; LTRIM k 1 1; LMOVE list k LEFT LEFT; RPOPLPUSH k list; LMPOP 2 none k LEFT;
			BLPOP none k 0; BRPOP k 0; BLMOVE list k LEFT LEFT 0; BRPOPLPUSH list k 0; BLMPOP 0 2 none k LEFT`},
		{"set", "SADD k 1 2", "SMISMEMBER k 1 2 3", `SADD k 3; SREM k 1; SPOP k 2; SMOVE set k 3; SMOVE k set 1;
			SUNIONSTORE k set; SINTERSTORE k k set; SDIFFSTORE k k set`},
		{"sorted set", "ZADD k 1 a 2 b", "ZRANGE k 0 -1 WITHSCORES", `ZADD k 3 c; ZINCRBY k 5 a; ZREM k a; ZPOPMIN k; ZPOPMAX k;
			ZREMRANGEBYRANK k 0 0; ZREMRANGEBYSCORE k 1 1; ZREMRANGEBYLEX k - +; ZMPOP 1 k MIN; BZPOPMIN none k 0;
			BZPOPMAX k 0; BZMPOP 0 1 k MAX; ZUNIONSTORE k 1 zset; ZINTERSTORE k 2 k zset; ZDIFFSTORE k 2 k zset;
			ZRANGESTORE k zset 0 0; GEOADD k 13 38 p; GEOSEARCHSTORE k geo FROMMEMBER p BYRADIUS 1 km;
			GEORADIUS geo 13 38 1 km STORE k; GEORADIUSBYMEMBER geo p 1 km STOREDIST k`},
		{"HyperLogLog", "PFADD k a | PFCOUNT k", "PFCOUNT k", `PFADD k b; PFMERGE k hll`},
	}
	var script strings.Builder
	for _, kind := range kinds {
		fmt.Fprintf(&script, "[%s]\n", kind.name)
		for write := range strings.SplitSeq(kind.writes, ";") {
			write = strings.TrimSpace(write)
			// The hits pay for the next fill.
			prepare := fmt.Sprintf("a> FLUSHALL | %s | %s\na heat> %s\na x8> %[3]s\n", sources, kind.create, kind.read)
			fmt.Fprintf(&script, "%sa> %s | %s\n", prepare, write, kind.read)
			fmt.Fprintf(&script, "%sb> %s\na> %s\n", prepare, write, kind.read)
		}
	}
	compareAll(t, script.String(), everyKeyHot, pooled)
}

func TestBlockingCommandsAreWokenAndSwallowNothingWhenAbandoned(t *testing.T) {
	t.Parallel()
	const (
		push = "RPUSH q job"
		add  = "ZADD q 1 job"
		log  = "XADD q 1-1 job 1"
	)
	commands := []struct {
		block, wake, look string
		needsRedis7       bool
	}{
		{block: "BLPOP none q 0", wake: push, look: "LLEN q"},
		{block: "BRPOP q 0", wake: push, look: "LLEN q"},
		{block: "BRPOPLPUSH q done 0", wake: push, look: "LLEN done"},
		{block: "BLMOVE q done LEFT RIGHT 0", wake: push, look: "LLEN done"},
		{block: "BLMPOP 0 2 none q LEFT", wake: push, look: "LLEN q", needsRedis7: true},
		{block: "BZPOPMIN q 0", wake: add, look: "ZCARD q"},
		{block: "BZPOPMAX q 0", wake: add, look: "ZCARD q"},
		{block: "BZMPOP 0 1 q MIN", wake: add, look: "ZCARD q", needsRedis7: true},
		{block: "XREAD COUNT 1 block 0 STREAMS q $", wake: log, look: "EXISTS q"},
		{block: "XGROUP CREATE q g $ MKSTREAM | XREADGROUP GROUP g streams BLOCK 0 STREAMS q >", wake: log, look: "XPENDING q g"},
	}
	isRedis7 := redistest.Start(t).AtLeast(7, 0)
	var script strings.Builder
	for _, c := range commands {
		block := fmt.Sprintf("a> %s => %d\n", c.block, strings.Count(c.block, "|"))
		if isRedis7 || !c.needsRedis7 {
			block += "redis await> INFO clients | blocked_clients:1\n"
		}
		fmt.Fprintf(&script, "[%s]\nb x200> %s\n", c.block, c.look)
		fmt.Fprintf(&script, "%sb> %s\nb> %s\na> => 1\nb> %[3]s | DEL q done\n", block, c.wake, c.look)
		fmt.Fprintf(&script, "%sa close>\nredis await> INFO clients | blocked_clients:0\nb> %s | %s\n", block, c.wake, c.look)
	}
	compareAll(t, script.String(), everyKeyHot, pooled)
}

// Leaving several channels at once is confirmed in the order of a hash table, which
// differs between servers. So a bare UNSUBSCRIBE here has one channel to leave.
func TestSubscriptionsAreConfirmedAsByRedis(t *testing.T) {
	t.Parallel()
	const steps = `[%[1]sSUBSCRIBE in RESP%[2]d]
		a> HELLO %[2]d
		a heat> GET k
		a> %[1]sSUBSCRIBE | GET k | %[1]sUNSUBSCRIBE | GET k | %[1]sUNSUBSCRIBE x y | GET k => mark
		a> %[1]sSUBSCRIBE x y x | GET k | %[1]sUNSUBSCRIBE y z | PING | %[1]sUNSUBSCRIBE | INCR k => mark
		a> SUBSCRIBE c | PSUBSCRIBE p | SSUBSCRIBE s | %[1]sUNSUBSCRIBE | %[1]sUNSUBSCRIBE | INCR k => mark
		a> PUNSUBSCRIBE | GET k | UNSUBSCRIBE | GET k | SUNSUBSCRIBE | INCR k => mark
		a heat> GET k
		a> %[1]sSUBSCRIBE <300:c> | %[1]sUNSUBSCRIBE <300:c> | INCR k => mark
		a heat> GET k
		a> %[1]sSUBSCRIBE x y z | %[1]sUNSUBSCRIBE | INCR k | ECHO left => 0
		a find> left
		a heat> GET k
	`
	var script strings.Builder
	for _, prefix := range []string{"", "P", "S"} {
		fmt.Fprintf(&script, steps, prefix, 2)
		fmt.Fprintf(&script, steps, prefix, 3)
	}
	compareAll(t, script.String(), everyKeyHot, pooled)
}
