-- Moves the repair pass on, or ends it. Returns 0 if someone else has moved it meanwhile.
-- KEYS: state. ARGV: the cursor that was resumed, and the next.
local cursor, began = unpack(redis.call('HMGET', KEYS[1], 'cursor', 'began'))
if cursor ~= ARGV[1] then return 0 end
mayWriteWhenFull(KEYS[1])
if ARGV[2] ~= '0' then
  redis.call('HSET', KEYS[1], 'cursor', ARGV[2])
else
  local time = now()
  redis.call('HDEL', KEYS[1], 'cursor', 'began')
  redis.call('HSET', KEYS[1], 'ended', whole(time), 'took', whole(time - began))
end
return 1
