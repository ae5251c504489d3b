-- Adds sums to a key, in one step with seeing that it is there. Returns its PTTL if it
-- is missing or about to be. KEYS: key. ARGV: the least PTTL, then the sums.
local ttl = redis.call('PTTL', KEYS[1])
if ttl ~= -1 and ttl < tonumber(ARGV[1]) then return ttl end
return addSums(KEYS[1], 2)
