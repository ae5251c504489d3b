-- Takes the lock if it is free, or for a sidecar that is stopping from one that is not.
-- Returns the id of the shard's ledger, or ''. A holder that lost the lock without releasing
-- it may have crashed with changes to mark, so a repair is asked for.
-- KEYS: lock, state. ARGV: the term, its life in milliseconds, an id for a new ledger.
local holder = redis.call('GET', KEYS[1])
if holder and (holder:find('^stopping:') or not ARGV[1]:find('^stopping:')) then return '' end
mayWriteWhenFull(KEYS[2])
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
if redis.call('HSET', KEYS[2], 'held', 1) == 0 and not holder then redis.call('HSET', KEYS[2], 'wanted', 1) end
redis.call('HSETNX', KEYS[2], 'ledger', ARGV[3])
return redis.call('HGET', KEYS[2], 'ledger')
