package command

// The layouts that many commands share. Argument 0 is the command's name.
var (
	readsFirst   = layout{key(1)}
	readsSecond  = layout{key(2)}
	readsEach    = layout{keysFrom(1)}
	writesFirst  = layout{written(key(1))}
	writesSecond = layout{written(key(2))}
	writesBoth   = layout{written(key(1)), written(key(2))}
	writesEach   = layout{written(keysFrom(1))}
	writesPairs  = layout{written(withValues(keysFrom(1)))}
)

// dataCommands is the part of the table that reads and writes keys.
func dataCommands() []row {
	return []row{
		// Keys of any type.
		{names: "type", flags: Cacheable, keys: readsFirst},
		{names: "exists", flags: Cacheable, keys: readsEach},
		{names: "ttl pttl expiretime pexpiretime", flags: Repeatable, keys: readsFirst},
		{names: "touch", keys: readsEach},
		{names: "dbsize randomkey scan clusterscan"},
		{names: "keys", flags: Own},
		{names: "dump", flags: Own, keys: readsFirst},
		{names: "restore", flags: Write, keys: writesFirst},
		{names: "expire expireat pexpire pexpireat persist", flags: Write | RunsWhenFull, keys: writesFirst},
		{names: "move", flags: Write | RunsWhenFull, keys: writesFirst, handOver: OnResult},
		{names: "restore-asking", flags: Write | Own, keys: writesFirst},
		{names: "del unlink", flags: Write | RunsWhenFull, keys: writesEach},
		{names: "rename", flags: Write | RunsWhenFull, keys: writesBoth},
		{names: "renamenx", flags: Write | RunsWhenFull, keys: writesBoth, handOver: OnResult},
		{names: "copy", flags: Write, keys: layout{key(1), written(key(2))}},
		{names: "migrate", flags: Write | RunsWhenFull | Blocking, keys: layout{written(options(migrated, 3))}},
		{names: "sort_ro", keys: readsFirst},
		{names: "sort", flags: Write, keys: layout{key(1), written(options(sortStore, 2))}},
		{names: "object", subcommands: []row{
			{names: "encoding freq idletime refcount", keys: readsSecond},
			{names: "help"},
		}},

		// Strings.
		{names: "get getrange substr strlen digest", flags: Cacheable, keys: readsFirst},
		{names: "mget", flags: Cacheable, keys: readsEach},
		{names: "lcs", keys: layout{key(1), key(2)}},
		{names: "stralgo", keys: layout{options(lcsKeys, 2)}},
		{names: "set", flags: Write, keys: writesFirst, handOver: byOptions},
		{names: "setnx", flags: Write, keys: writesFirst, handOver: OnResult},
		{names: "setex psetex setrange append", flags: Write, keys: writesFirst},
		{names: "getex delex delifeq", flags: Write | RunsWhenFull, keys: writesFirst},
		{names: "getset", flags: Write, keys: writesFirst, handOver: OnAnyReply},
		{names: "getdel", flags: Write | RunsWhenFull, keys: writesFirst, handOver: OnAnyReply},
		{names: "mset", flags: Write, keys: writesPairs},
		{names: "msetnx", flags: Write, keys: writesPairs, handOver: OnResult},
		{names: "msetex", flags: Write, keys: layout{written(withValues(numkeys(1)))}, handOver: byOptions},
		{names: "incr", flags: Write, keys: writesFirst, increment: Incr},
		{names: "decr", flags: Write, keys: writesFirst, increment: Decr},
		{names: "incrby", flags: Write, keys: writesFirst, increment: IncrBy},
		{names: "decrby", flags: Write, keys: writesFirst, increment: DecrBy},
		{names: "incrbyfloat increx", flags: Write, keys: writesFirst},

		// Bitmaps.
		{names: "getbit bitcount bitpos bitfield_ro", flags: Cacheable, keys: readsFirst},
		{names: "setbit", flags: Write, keys: writesFirst},
		{names: "bitfield", flags: Write, keys: writesFirst, onlyReads: onlyGets},
		{names: "bitop", flags: Write, keys: layout{written(key(2)), keysFrom(3)}},

		// HyperLogLogs. PFCOUNT may note its result in the value's header. That
		// changes no count, so it passes for a read, here as in Redis.
		{names: "pfcount", flags: Cacheable | ActsAsWrite, keys: readsEach},
		{names: "pfadd", flags: Write, keys: writesFirst},
		{names: "pfmerge", flags: Write, keys: layout{written(key(1)), keysFrom(2)}},
		{names: "pfdebug", flags: Write | Own, keys: writesSecond},

		// Hashes.
		{names: "hget hmget hgetall hkeys hvals hlen hstrlen hexists", flags: Cacheable, keys: readsFirst},
		{names: "httl hpttl hexpiretime hpexpiretime", flags: Repeatable, keys: readsFirst},
		{names: "hrandfield hscan", keys: readsFirst},
		{names: "hset hmset hincrbyfloat", flags: Write, keys: writesFirst},
		{names: "hdel hgetex", flags: Write | RunsWhenFull, keys: writesFirst},
		{names: "hsetnx", flags: Write, keys: writesFirst, handOver: OnResult},
		{names: "hgetdel", flags: Write | RunsWhenFull, keys: writesFirst, handOver: OnResult},
		{names: "hsetex", flags: Write, keys: writesFirst, handOver: byOptions},
		{names: "hexpire hexpireat hpexpire hpexpireat hpersist", flags: Write | RunsWhenFull, keys: writesFirst},
		{names: "hincrby", flags: Write, keys: writesFirst, increment: HIncrBy},

		// Lists.
		{names: "lindex llen lpos lrange", flags: Cacheable, keys: readsFirst},
		{names: "lpush lpushx rpush rpushx linsert lset", flags: Write, keys: writesFirst},
		{names: "ltrim", flags: Write | RunsWhenFull, keys: writesFirst},
		{names: "lpop rpop lrem", flags: Write | RunsWhenFull, keys: writesFirst, handOver: OnResult},
		{names: "lmove rpoplpush", flags: Write, keys: writesBoth, handOver: OnResult},
		{names: "lmpop", flags: Write | RunsWhenFull, keys: layout{written(numkeys(1))}, handOver: OnResult},
		{names: "blmove brpoplpush", flags: Write | Blocking, keys: writesBoth, handOver: OnResult},
		{names: "blpop brpop", flags: Write | RunsWhenFull | Blocking, keys: layout{written(beforeTimeout(keysFrom(1)))}, handOver: OnResult},
		{names: "blmpop", flags: Write | RunsWhenFull | Blocking, keys: layout{written(numkeys(2))}, handOver: OnResult},

		// Sets.
		{names: "scard sismember smismember smembers", flags: Cacheable, keys: readsFirst},
		{names: "srandmember sscan", keys: readsFirst},
		{names: "sdiff sinter sunion", keys: readsEach},
		{names: "sintercard", keys: layout{numkeys(1)}},
		{names: "sadd", flags: Write, keys: writesFirst},
		{names: "spop srem", flags: Write | RunsWhenFull, keys: writesFirst, handOver: OnResult},
		{names: "smove", flags: Write | RunsWhenFull, keys: writesBoth, handOver: OnResult},
		{names: "sdiffstore sinterstore sunionstore", flags: Write, keys: layout{written(key(1)), keysFrom(2)}},

		// Sorted sets.
		{names: "zcard zcount zlexcount zscore zmscore zrank zrevrank", flags: Cacheable, keys: readsFirst},
		{names: "zrange zrangebylex zrangebyscore", flags: Cacheable, keys: readsFirst},
		{names: "zrevrange zrevrangebylex zrevrangebyscore", flags: Cacheable, keys: readsFirst},
		{names: "zrandmember zscan", keys: readsFirst},
		{names: "zdiff zinter zintercard zunion", keys: layout{numkeys(1)}},
		{names: "zadd zincrby", flags: Write, keys: writesFirst},
		{names: "zpopmax zpopmin zrem", flags: Write | RunsWhenFull, keys: writesFirst, handOver: OnResult},
		{names: "zremrangebylex zremrangebyrank zremrangebyscore", flags: Write | RunsWhenFull, keys: writesFirst},
		{names: "zrangestore", flags: Write, keys: layout{written(key(1)), key(2)}},
		{names: "zdiffstore zinterstore zunionstore", flags: Write, keys: layout{written(key(1)), numkeys(2)}},
		{names: "zmpop", flags: Write | RunsWhenFull, keys: layout{written(numkeys(1))}, handOver: OnResult},
		{names: "bzpopmax bzpopmin", flags: Write | RunsWhenFull | Blocking, keys: layout{written(beforeTimeout(keysFrom(1)))}, handOver: OnResult},
		{names: "bzmpop", flags: Write | RunsWhenFull | Blocking, keys: layout{written(numkeys(2))}, handOver: OnResult},

		// Geo indexes.
		{names: "geodist geohash geopos geosearch", flags: Cacheable, keys: readsFirst},
		{names: "georadius_ro georadiusbymember_ro", flags: Cacheable, keys: readsFirst},
		{names: "geoadd", flags: Write, keys: writesFirst},
		{names: "geosearchstore", flags: Write, keys: layout{written(key(1)), key(2)}},
		{names: "georadius", flags: Write, keys: layout{key(1), written(options(geoStore, 6))}, onlyReads: storesNothing(6)},
		{names: "georadiusbymember", flags: Write, keys: layout{key(1), written(options(geoStore, 5))}, onlyReads: storesNothing(5)},

		// Arrays.
		{names: "arcount arlen arnext arget armget argetrange arlastitems", flags: Repeatable, keys: readsFirst},
		{names: "argrep arinfo arop arscan", keys: readsFirst},
		{names: "arset armset arinsert arring", flags: Write, keys: writesFirst},
		{names: "arseek ardel ardelrange", flags: Write | RunsWhenFull, keys: writesFirst},

		// Streams. None is Cacheable: Redis announces no change to a group.
		// XREAD and XREADGROUP become Blocking when they are given BLOCK.
		{names: "xlen xpending", flags: Repeatable, keys: readsFirst},
		{names: "xrange xrevrange", flags: Repeatable, keys: readsFirst, handOver: OnResult},
		{names: "xadd xsetid xidmprecord", flags: Write, keys: writesFirst},
		{names: "xdel xdelex xtrim xcfgset", flags: Write | RunsWhenFull, keys: writesFirst},
		{names: "xack xackdel xnack", flags: Write | RunsWhenFull, keys: writesFirst},
		{names: "xclaim xautoclaim", flags: Write | RunsWhenFull, keys: writesFirst, handOver: OnResult},
		{names: "xread", keys: layout{options(afterStreams, 1)}, handOver: OnResult},
		{names: "xreadgroup", flags: Write | RunsWhenFull, keys: layout{written(options(afterStreams, 1))}, handOver: OnResult},
		{names: "xgroup", subcommands: []row{
			{names: "create createconsumer", flags: Write, keys: writesSecond},
			{names: "delconsumer destroy setid", flags: Write | RunsWhenFull, keys: writesSecond},
			{names: "help"},
		}},
		{names: "xinfo", subcommands: []row{
			{names: "consumers groups stream", keys: readsSecond},
			{names: "help"},
		}},

		// Scripts and functions.
		{names: "heatsink.take", flags: Write, keys: writesFirst}, // the sidecar's own, for stock
		{names: "eval_ro evalsha_ro fcall_ro", flags: ActsAsWrite, keys: layout{numkeys(2)}, handOver: OnScriptReply},
		{names: "eval evalsha fcall", flags: Write | Script, keys: layout{written(numkeys(2))}, handOver: OnScriptReply},
	}
}
