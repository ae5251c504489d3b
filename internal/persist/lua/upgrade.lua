-- Returns -1 while a sidecar of format 1 runs, and keeps their lock from them. Otherwise it
-- returns the time by which the last had gone, or 0.
-- KEYS: their lock, sidecars and repair; upgrade, which has that time. ARGV: a holder, its life.
local KEPT, SKEW = 30 * 86400000, 1000 -- for how long, and how far other nodes' clocks may be ahead
local time, ended = now(), redis.call('GET', KEYS[4])
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', whole(time)) -- which a full Redis allows
if redis.call('EXISTS', KEYS[2]) == 1 then
  if not (redis.call('GET', KEYS[1]) or ''):find('^stopping:') then redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) end
  redis.call('SET', KEYS[4], -1, 'PX', KEPT)
  return -1
end
redis.call('DEL', KEYS[3])
if ended == '-1' then
  ended = whole(time + SKEW)
  redis.call('SET', KEYS[4], ended, 'PX', KEPT)
end
return tonumber(ended or 0)
