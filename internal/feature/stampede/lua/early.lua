-- Gives out the turn to rebuild a key that is about to expire.
-- KEYS: the key, its record. ARGV: before, the length of a turn.
-- Returns the turn's number for this value (0 if none is given), the key's PTTL,
-- how long the turn that is out lasts (0 if none is), and when the value expires.
local before, length = tonumber(ARGV[1]), tonumber(ARGV[2])
local ttl = redis.call('PTTL', KEYS[1])
if ttl <= 0 or ttl > before then return {0, ttl, 0, 0} end

local time, expires = now(), expiry(ttl)
local recorded, ends, turn = unpack(redis.call('HMGET', KEYS[2], 'expires', 'ends', 'turn'))
if ends and ends - time > 0 then return {0, ttl, math.min(ends - time, length), expires} end

turn = sameValue(recorded, expires) and turn + 1 or 1
redis.call('HSET', KEYS[2], 'expires', whole(expires), 'ends', whole(time + length), 'turn', turn)
redis.call('PEXPIRE', KEYS[2], whole(math.max(ttl, length)))
return {turn, ttl, length, expires}
