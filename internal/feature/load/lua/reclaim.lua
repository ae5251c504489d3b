-- Claims a key that still has the value that a load stored. ARGV: token, lock time,
-- and the most that it may have left to live, or nothing if it must be unconfirmed.
-- Returns 'busy', 'present' if it is to be left alone, or 'claimed' with the key's
-- fingerprint and TTL.
local held = redis.call('GET', state)
if held and held ~= 'absent' then
  return {'busy'}
end
local noted, ttl = redis.call('GET', receipt) or '', redis.call('PTTL', key)
local due = noted:sub(1, 1) == '?'
if ARGV[3] then
  due = ttl >= 0 and ttl <= tonumber(ARGV[3])
end
if not due then
  return {'present'}
end
local seen = fingerprint()
if seen == '' or noted ~= seen and noted ~= '?' .. seen then
  redis.call('DEL', receipt)
  return {'present'}
end
redis.call('SET', state, ARGV[1], 'PX', ARGV[2])
return {'claimed', seen, ttl}
