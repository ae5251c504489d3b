-- Stores what the first query of a load gave. ARGV: token, how long the claim goes on
-- for a second query or 0 for none, then as for put. Returns what became of the key,
-- or the fingerprint of the value that it stored.
local held = release(ARGV[1])
if redis.call('EXISTS', key) == 1 then
  return 'present'
elseif not held then
  return 'lost'
end
put(3)
if ARGV[3] == 'absent' then
  redis.call('DEL', receipt, exemption)
  return 'absent'
elseif ARGV[2] == '0' then
  redis.call('DEL', receipt)
  return 'stored'
end
local stored = fingerprint()
redis.call('SET', state, ARGV[1], 'PX', ARGV[2])
redis.call('SET', receipt, '?' .. stored)
return stored
