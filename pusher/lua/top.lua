-- KEYS: a shard's counts and its top.
-- Returns each busy key's field, and its accesses, writes, hits and bytes a second.
local reply = {}
for _, field in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], whole(now), '+inf')) do
  local stored = redis.call('HGET', KEYS[1], field)
  if stored and #stored == COUNT_SIZE then
    local c = {struct.unpack(COUNT, stored)}
    local fade = math.exp(math.min(c[AT] - now, 0) / 1000)
    reply[#reply + 1] = field
    for i = RATES, RING - 1 do reply[#reply + 1] = string.format('%.2f', c[i] * fade) end
  end
end
return reply
