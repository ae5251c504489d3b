-- Replaces periods of the fleet's traffic, unless another sidecar has changed one since it was read.
-- KEYS: the periods. ARGV: for each, the SHA-1 of what was read, what replaces that, and its TTL.
-- Returns whether they were replaced.
for i, key in ipairs(KEYS) do
  if redis.sha1hex(redis.call('HGET', key, 'summary') or '') ~= ARGV[3 * i - 2] then return {'0'} end
end
for i, key in ipairs(KEYS) do
  if redis.call('HSET', key, 'summary', ARGV[3 * i - 1]) == 1 then redis.call('PEXPIRE', key, ARGV[3 * i]) end
end
return {'1'}
