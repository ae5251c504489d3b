-- Ends taken marks, and makes anew those that are kept. After a later claim it ends
-- none: they may by then stand for later changes.
-- KEYS: due, taken. ARGV: the claim, then pairs of mark and delay, which is negative unless kept.
mayWriteWhenFull(KEYS[1])
local time, mine = now(), redis.call('HGET', KEYS[2], CLAIM) == ARGV[1]
for i = 2, #ARGV, 2 do
  if tonumber(ARGV[i + 1]) >= 0 then redis.call('ZADD', KEYS[1], 'LT', whole(time + ARGV[i + 1]), ARGV[i]) end
  if mine then redis.call('HDEL', KEYS[2], ARGV[i]) end
end
if mine and redis.call('HLEN', KEYS[2]) == 1 then redis.call('DEL', KEYS[2]) end
return 0
