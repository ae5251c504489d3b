-- One step of SCAN. Returns the cursor, then the keys.
-- KEYS: any name that leads to the node. ARGV: cursor, count, the longest key.
local found = redis.call('SCAN', ARGV[1], 'COUNT', ARGV[2])
local reply = {found[1]}
for _, key in ipairs(found[2]) do
  if #key <= tonumber(ARGV[3]) then reply[#reply + 1] = key end
end
return reply
