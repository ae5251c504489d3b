-- Renews the TTL of a key that is about to expire.
-- KEYS: the key, its record. ARGV: before, ttl, limit (0 for none).
-- Returns the time added, and 1 if the limit is used up.
local before, renewed, limit = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local ttl = redis.call('PTTL', KEYS[1])
if ttl <= 0 or ttl > before then return {0, 0} end

local expires, more = expiry(ttl), renewed - ttl
if limit == 0 then
  redis.call('PEXPIREAT', KEYS[1], whole(expires + more))
  return {more, 0}
end

local recorded, added = unpack(redis.call('HMGET', KEYS[2], 'expires', 'added'))
added = sameValue(recorded, expires) and tonumber(added) or 0
more = math.min(more, limit - added)
if more <= 0 then return {0, 1} end

-- The record goes first: a full Redis refuses it, and nothing is added uncounted.
expires, added = whole(expires + more), added + more
redis.call('HSET', KEYS[2], 'expires', expires, 'added', whole(added))
redis.call('PEXPIREAT', KEYS[2], expires)
redis.call('PEXPIREAT', KEYS[1], expires)
return {more, added >= limit and 1 or 0}
