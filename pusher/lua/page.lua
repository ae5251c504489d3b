-- Reads a page of a sorted set with its details, so that no call is long.
-- KEYS: the set, the hash of details. ARGV: a cursor, and the least score as an
-- offset from now.
-- Returns the next cursor, the time, and then each member, its score and details.
local page = redis.call('ZSCAN', KEYS[1], ARGV[1], 'COUNT', 250)
local reply, found = {page[1], whole(now)}, page[2]
for i = 1, #found, 2 do
  local details = tonumber(found[i + 1]) >= now + ARGV[2] and redis.call('HGET', KEYS[2], found[i])
  if details then
    reply[#reply + 1] = found[i]
    reply[#reply + 1] = whole(found[i + 1])
    reply[#reply + 1] = details
  end
end
return reply
