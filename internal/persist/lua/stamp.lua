-- Notes a claim's clock, after its changes have been taken and before they are committed.
-- A copy of Redis that has the clock therefore has them too. KEYS: state. ARGV: the clock.
if tonumber(redis.call('HGET', KEYS[1], 'clock') or 0) < tonumber(ARGV[1]) then
  mayWriteWhenFull(KEYS[1])
  redis.call('HSET', KEYS[1], 'clock', ARGV[1])
end
return 0
