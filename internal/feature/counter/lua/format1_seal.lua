-- Seals a sub-key of format 1, and returns its fields and values.
-- KEYS: sub-key.
if redis.call('HEXISTS', KEYS[1], 'seq') == 1 then
  mayWriteWhenFull()
  redis.call('HSET', KEYS[1], 'sealed', 1)
end
return redis.call('HGETALL', KEYS[1])
