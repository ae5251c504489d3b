-- While a sidecar of format 1 runs, keeps their lock from them, and returns its value, or '' if one
-- has it to stop. Otherwise it returns the time by which the last had gone, or 0.
-- KEYS: their lock, sidecars and repair; upgrade, which has that time. ARGV: a new value for the lock, its life.
local KEPT, SKEW = 30 * 86400000, 1000 -- for how long, and how far other nodes' clocks may be ahead
local time, ended = now(), redis.call('GET', KEYS[4])
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', whole(time)) -- which a full Redis allows
if redis.call('EXISTS', KEYS[2]) == 1 then
  redis.call('SET', KEYS[4], -1, 'PX', KEPT)
  local holder = redis.call('GET', KEYS[1]) or ''
  if holder:find('^stopping:') then return '' end
  if not holder:find('^upgrade:') then holder = ARGV[1] end
  redis.call('SET', KEYS[1], holder, 'PX', ARGV[2])
  return holder
end
redis.call('DEL', KEYS[3])
if ended == '-1' then
  ended = whole(time + SKEW)
  redis.call('SET', KEYS[4], ended, 'PX', KEPT)
end
return tonumber(ended or 0)
