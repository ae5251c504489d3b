-- Returns the number of marks, and the milliseconds until the first and the last are due.
-- KEYS: due, taken.
local time, size = now(), redis.call('ZCARD', KEYS[1])
local first = tonumber(redis.call('ZRANGE', KEYS[1], 0, 0, 'WITHSCORES')[2] or time)
local taken = redis.call('HGETALL', KEYS[2])
for i = 1, #taken, 2 do
  if taken[i] ~= CLAIM then
    first = math.min(first, tonumber(taken[i + 1]))
    if not redis.call('ZSCORE', KEYS[1], taken[i]) then size = size + 1 end
  end
end
local last = redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2] or time
return {size, first - time, last - time}
