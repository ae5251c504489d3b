-- Replaces periods of the fleet's traffic, unless another sidecar has changed one since it was read.
-- KEYS: the periods. ARGV: for each, the SHA-1 of what was read, what replaces that, and its TTL in seconds.
-- Returns whether they were replaced.
local stored = redis.call('MGET', unpack(KEYS))
for i = 1, #KEYS do
  if redis.sha1hex(stored[i] or '') ~= ARGV[3 * i - 2] then return {'0'} end
end
for i = 1, #KEYS do redis.call('SET', KEYS[i], ARGV[3 * i - 1], 'EX', ARGV[3 * i]) end
return {'1'}
