-- Replaces a set of items unless someone else has, and tells the fleet.
-- KEYS: state. ARGV: channel, the kind, the set's field and that of its revision,
-- the revision that was read, the new one or '' for the time, and the set.
-- Returns the new revision, or '' if it wrote nothing.
if (redis.call('HGET', KEYS[1], ARGV[4]) or '') ~= ARGV[5] then return '' end
local revision = ARGV[6] ~= '' and ARGV[6] or whole(micros)
ignoreMaxmemory(KEYS[1])
redis.call('HSET', KEYS[1], ARGV[4], revision, ARGV[3], ARGV[7])
announce(KEYS[1], ARGV[1], '{"setting":"' .. ARGV[2] .. '","revision":' .. revision .. '}')
return revision
