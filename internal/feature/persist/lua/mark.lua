-- Marks keys, or brings their marks forward. Returns how many found no room.
-- KEYS: due. ARGV: the most marks, then pairs of mark and delay in milliseconds.
mayWriteWhenFull(KEYS[1])
local time, room, dropped = now(), ARGV[1] - redis.call('ZCARD', KEYS[1]), 0
for i = 2, #ARGV, 2 do
  if room > 0 or redis.call('ZSCORE', KEYS[1], ARGV[i]) then
    room = room - redis.call('ZADD', KEYS[1], 'LT', whole(time + ARGV[i + 1]), ARGV[i])
  else
    dropped = dropped + 1
  end
end
return dropped
