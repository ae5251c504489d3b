-- KEYS: state, hot set. ARGV: most hot keys.
-- Returns the epoch, the number of the latest message and of the latest eviction,
-- and then each hot key's member and ttl.
local reply = {epoch(KEYS[1]), counter(KEYS[1], 'seq'), counter(KEYS[1], 'evicted')}
local hot = redis.call('ZRANGEBYSCORE', KEYS[2], whole(now + 1), '+inf', 'WITHSCORES', 'LIMIT', 0, ARGV[1])
for i = 1, #hot, 2 do
  reply[#reply + 1] = hot[i]
  reply[#reply + 1] = whole(hot[i + 1] - now)
end
return reply
