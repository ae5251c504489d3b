-- Asks for the lease on a missing key. The record outlives the lease, and then
-- says that the key stays absent.
-- KEYS: the key, its record. ARGV: a token, the lease, the record's life after it.
-- Returns a verdict.
if redis.call('EXISTS', KEYS[1]) == 1 then
  redis.call('DEL', KEYS[2])
  return 'present'
end

local time, ends = now(), redis.call('HGET', KEYS[2], 'ends')
if ends then return ends - time > 0 and 'taken' or 'absent' end

redis.call('HSET', KEYS[2], 'token', ARGV[1], 'ends', whole(time + ARGV[2]))
redis.call('PEXPIRE', KEYS[2], whole(ARGV[2] + ARGV[3]))
return 'granted'
