-- Returns a sub-key's members and totals, having put '=' before each name. ZADD XX
-- then finds none of them, and so changes nothing.
-- KEYS: sub-key.
local found = redis.call('ZRANGE', KEYS[1], 0, -1, 'WITHSCORES')
if not redis.call('ZSCORE', KEYS[1], 'open') then return found end
local names, sealed = {}, {}
for i = 1, #found, 2 do
  names[#names + 1], sealed[i], sealed[i + 1] = found[i], found[i + 1], '=' .. found[i]
end
mayWriteWhenFull('ZREM')
redis.call('ZADD', KEYS[1], unpack(sealed))
redis.call('ZREM', KEYS[1], unpack(names))
return found
