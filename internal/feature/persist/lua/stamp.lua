-- Notes a claim's clock, after its changes have been taken and before they are committed.
-- A copy of Redis that has the clock therefore has them too. Returns 0 if Redis has gone
-- back in time since the claim, which the next one is to find.
-- KEYS: state. ARGV: the claim's clock, and the ledger's.
local clock = tonumber(redis.call('HGET', KEYS[1], 'clock') or 0)
if clock < tonumber(ARGV[2]) then return 0 end
if clock < tonumber(ARGV[1]) then
  mayWriteWhenFull(KEYS[1])
  redis.call('HSET', KEYS[1], 'clock', ARGV[1])
end
return 1
