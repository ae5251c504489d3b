-- What the scripts share. Times are milliseconds on Redis's clock.
-- expiry returns when KEYS[1], which has ttl left, expires. Before Redis 7 that
-- takes two readings of the clock, and can be a little off.
local function expiry(ttl)
  local exact = redis.pcall('PEXPIRETIME', KEYS[1])
  return type(exact) == 'number' and exact or now() + ttl
end

-- A record is about the value that expires when it says. The slack covers an
-- inexact reading, and a key and its record moving to another node.
local function sameValue(recorded, expires)
  return recorded and math.abs(recorded - expires) <= 20
end

