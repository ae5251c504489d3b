package answers

import (
	"slices"
	"strings"

	"pgregory.net/rapid"
)

// A template is a command in which each word that starts with % is drawn from a
// pool. The pools are small, so that commands meet on the same keys. Members are
// integers and collections stay short, which makes Redis list them in a fixed order.
var pools = map[string][]string{
	"%s": {"s1", "s2"},
	"%h": {"h1"},
	"%l": {"l1", "l2"},
	"%t": {"t1", "t2"},
	"%z": {"z1", "z2"},
	"%x": {"x1"},
	"%k": {"s1", "s2", "h1", "l1", "l2", "t1", "t2", "z1", "z2", "x1"},
	"%m": {"1", "2", "3"},
	"%i": {"0", "1", "-1", "2", "-2"},
	"%d": {"0", "1"},
	"%n": {"1", "2", "-1", "-3", "0", "4611686018427387904", "-4611686018427387904", "9223372036854775807", "-9223372036854775808", "01", "x"},
	"%v": {"0", "7", "-7", "", "text", "a\r\nb", "1.5", "9223372036854775800", "-9223372036854775800"},
	"%e": {"9223372036854775800", "9223372036854775807", "-9223372036854775800", "0"},
	"%f": {"1", "2.5", "-1", "inf"},
}

// typedKeys are the placeholders that now and then get a key of any type.
const typedKeys = "%s %h %l %t %z %x"

// PFCOUNT changes the bytes of its key, so that key is in no pool.
var reads = templates(`GET %s; STRLEN %s; GETRANGE %s %i %i; MGET %s; MGET %k %s %s; GETBIT %s %m; BITCOUNT %s; BITPOS %s 1;
	EXISTS %k; EXISTS %k %k; TYPE %k; HGET %h %m; HMGET %h %m %m; HGETALL %h; HKEYS %h; HVALS %h; HLEN %h; HEXISTS %h %m;
	LRANGE %l 0 -1; LINDEX %l %i; LLEN %l; LPOS %l %m; SMEMBERS %t; SCARD %t; SISMEMBER %t %m; SMISMEMBER %t %m %m;
	ZRANGE %z 0 -1 WITHSCORES; ZREVRANGE %z %i %i; ZSCORE %z %m; ZMSCORE %z %m %m; ZRANK %z %m; ZCARD %z; ZCOUNT %z 1 +inf;
	ZRANGEBYSCORE %z -inf %f; GEOPOS %z 9; XLEN %x; XRANGE %x - +; PFCOUNT hll; PFCOUNT hll hll2; DBSIZE;
	BITFIELD %s GET u8 %m; GEORADIUS %z 13 52 99 km ASC; GEORADIUSBYMEMBER %z 9 1 km WITHDIST; MGET %s %s %k %k`)

var increments = templates(`INCR %s; DECR %s; INCRBY %s %n; INCRBY %s %m; DECRBY %s %n; DECRBY %s %m; HINCRBY %h %m %n; HINCRBY %h 1 %m`)

// mergedWrites are of the other kinds that merge, or nearly so.
var mergedWrites = templates(`SET %s %v; SET %s %v EX 99999; SET %s %v KEEPTTL; SET %s %v PX 0; SETEX %s 99999 %v; EXPIRE %k 99999; EXPIRE %k 0;
	PEXPIRE %k 99999999 NX; EXPIRE %k 99999 XX; GETEX %s EX 99999; GETEX %s PERSIST; SADD %t %m; PFADD hll %m`)

var writes = templates(`SET %s %v; SET %s %v NX; SET %s %v GET; SET %s %v EX 99999; SETNX %s %v; GETSET %s %v; GETDEL %s;
	GETEX %s PERSIST; MSET %s %v %s %v; APPEND %s %m; SETRANGE %s %m %m; SETBIT %s %m %d; BITOP XOR %s %s %s; INCRBYFLOAT %s 0.5;
	BITFIELD %s GET u8 0 INCRBY u4 %m 1; GEORADIUS %z 13 52 99 km STORE %z;
	HSET %h %m %v; HSETNX %h %m %v; HDEL %h %m; LPUSH %l %m; RPUSH %l %m %m; LPOP %l; RPOP %l 2; LSET %l %i %m; LREM %l 0 %m;
	LTRIM %l %i %i; LMOVE %l %l LEFT RIGHT; LMPOP 2 %l %l LEFT; SORT %l STORE %l; SADD %t %m %m; SREM %t %m; SMOVE %t %t %m;
	SUNIONSTORE %t %t %t; SINTERSTORE %t %t %t; SDIFFSTORE %t %t %t; ZADD %z %f %m; ZINCRBY %z %f %m; ZREM %z %m; ZPOPMIN %z;
	ZUNIONSTORE %z 2 %z %z; ZREMRANGEBYRANK %z 0 0; GEOADD %z 13.4 52.5 9; XADD %x %m-1 f %v; XDEL %x %m-1; XTRIM %x MAXLEN 1;
	PFADD hll %v; PFADD hll2 %m; PFMERGE hll hll2; DEL hll; DEL %k; UNLINK %k %k; RENAME %k %k; RENAMENX %k %k;
	COPY %k %k REPLACE; COPY %k %k DB %d; MOVE %k %d; EXPIRE %k 99999; EXPIRE %k 0; PERSIST %k`)

var interruptions = templates(`DEL %s; DEL %h; EXPIRE %s 99999; EXPIRE %s 0; SET %s %e; HSET %h 1 %e; GET %s; HGETALL %h`)

var oddities = templates(`SELECT %d; SELECT 99; WATCH %k; UNWATCH; MULTI; EXEC; DISCARD; FLUSHDB; SWAPDB 0 1; PING; ECHO %v;
	GET; INCR %s 1; NOSUCH %k; CLIENT GETNAME; PUBLISH c %v; EVAL return{redis.pcall('incr',KEYS[1]),{ARGV[1]}} 1 %s %v;
	EVAL return{redis.call('del',KEYS[1]),redis.pcall('get',KEYS[2])} 2 %k %s`)

// logins go in a write of their own, since some servers lose replies around them.
var logins = templates(`HELLO 2; HELLO 3; HELLO 3 AUTH default any; AUTH default any; AUTH noincr pw; AUTH noincrby pw; AUTH noincr wrong; RESET`)

func templates(list string) *rapid.Generator[[]string] {
	choice := rapid.SampledFrom(strings.Split(list, ";"))
	return rapid.Custom(func(t *rapid.T) []string {
		args := strings.Fields(choice.Draw(t, "template"))
		for i, arg := range args {
			if arg[0] != '%' {
				continue
			}
			name := arg[:2]
			if strings.Contains(typedKeys, name) && rapid.IntRange(0, 15).Draw(t, "any type") == 7 {
				name = "%k"
			}
			args[i] = rapid.SampledFrom(pools[name]).Draw(t, name) + arg[2:]
		}
		return args
	})
}

// pipelines generates what one client writes at once. It keeps returning to the
// favorite reads, since only a read that repeats can meet a stale entry.
func pipelines(favorites [][]string, client string) *rapid.Generator[[][]string] {
	favorite := rapid.SampledFrom(favorites)
	commands := rapid.SliceOfN(rapid.OneOf(writes, favorite, writes, increments, reads, oddities), 0, 8)
	// Only its own client is promised the write of a script to a key that it does not declare.
	private := "private:" + client
	return rapid.Custom(func(t *rapid.T) [][]string {
		pipeline := commands.Draw(t, "commands")
		switch rapid.SampledFrom([]string{"run", "run", "runs", "transaction", "limiters", "script", "login", "plain"}).Draw(t, "ending") {
		case "run":
			pipeline = append(pipeline, run(t, favorite)...)
		case "runs":
			pipeline = slices.Concat(run(t, favorite), run(t, favorite), run(t, favorite))
		case "transaction":
			pipeline = slices.Concat([][]string{{"MULTI"}}, pipeline, [][]string{{"EXEC"}}, favorites)
		case "limiters":
			pipeline = append(pipeline, limiters(t)...)
		case "script":
			get := []string{"GET", private}
			pipeline = append(pipeline, get, []string{"EVAL", "return redis.call('append',ARGV[1],'x')", "0", private}, get)
		case "login":
			pipeline = [][]string{logins.Draw(t, "login")}
		}
		return pipeline
	})
}

// run draws enough equal commands that they are merged even for a lone client.
func run(t *rapid.T, favorite *rapid.Generator[[]string]) [][]string {
	before := rapid.SliceOfN(interruptions, 0, 2).Draw(t, "before")
	repeated := rapid.OneOf(increments, increments, mergedWrites, favorite).Draw(t, "repeated")
	return append(before, slices.Repeat([][]string{repeated}, rapid.IntRange(8, 24).Draw(t, "times"))...)
}

// limiters draws equal transactions of an increment and its expiry, and one that begins like them and goes on otherwise.
func limiters(t *rapid.T) [][]string {
	increment := increments.Draw(t, "increment")
	expiry := append([]string{"EXPIRE", increment[1], "99999"}, rapid.SliceOfN(rapid.Just("NX"), 0, 1).Draw(t, "option")...)
	one := [][]string{{"MULTI"}, increment, expiry, {"EXEC"}}
	other := append(slices.Clone(one[:rapid.IntRange(1, 3).Draw(t, "shared")]), rapid.OneOf(writes, oddities).Draw(t, "turn"), []string{"EXEC"})
	return slices.Concat(slices.Repeat(one, rapid.IntRange(1, 12).Draw(t, "times")), other)
}
