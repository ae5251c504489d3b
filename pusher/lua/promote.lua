-- Stores keys as hot, notes them in the history, and tells the fleet.
-- KEYS: state, hot set, history, its details. ARGV: channel, message, most hot
-- keys, most in the history, its life, and then each key's member, ttl and rates.
-- A key that is put back after a loss has no rates, and makes no history.
local SLACK = 200
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', whole(now))
local room, news, wasHot = ARGV[3] - redis.call('ZCARD', KEYS[2]), false, {}

for i = 6, #ARGV, 3 do
  local member, ends = ARGV[i], now + ARGV[i + 1]
  local old = tonumber(redis.call('ZSCORE', KEYS[2], member))
  -- After a loss every sidecar offers the same keys, and only the first is heard.
  if old and ends > old + SLACK or not old and room > 0 then
    redis.call('ZADD', KEYS[2], whole(ends), member)
    room, news = room - (old and 0 or 1), true
  end
  wasHot[i] = old
end
-- Before anything else can fail, since a second attempt would have no news.
if news then announce(KEYS[1], ARGV[1], ARGV[2]) end

for i = 6, #ARGV, 3 do
  local member, rates = ARGV[i], ARGV[i + 2]
  if rates ~= '' then
    local first, times, peak = string.match(redis.call('HGET', KEYS[4], member) or '', '^(%d+) (%d+) (%d+ %d+ %d+)$')
    if not peak or string.match(rates, '%d+') - string.match(peak, '%d+') > 0 then peak = rates end
    times = math.max((times or 0) + (wasHot[i] and 0 or 1), 1)
    redis.call('HSET', KEYS[4], member, (first or whole(now)) .. ' ' .. whole(times) .. ' ' .. peak)
    redis.call('ZADD', KEYS[3], whole(now), member)
  end
end

trim(KEYS[3], KEYS[4], now - ARGV[5], ARGV[4], #ARGV)
for i = 2, 4 do redis.call('PEXPIRE', KEYS[i], ARGV[5]) end
return 1
