-- Ends a claim on a loaded value with what the origin says now, unless the key has been
-- written. ARGV: token, the value's fingerprint, the most that its TTL can be or '',
-- 1 to keep a receipt, and then as for put if the value is to change.
if not release(ARGV[1]) then
  return 'lost'
end
redis.call('DEL', receipt)
local ttl, most, value = redis.call('PTTL', key), tonumber(ARGV[3]), fingerprint()
-- A write of an equal value can show in the TTL.
if value ~= ARGV[2] or most and (ttl < 0 or ttl > most) then
  return 'present'
end
if ARGV[5] then
  put(5)
  ttl = redis.call('PTTL', key)
end
if ARGV[4] == '1' and ttl > 0 then
  redis.call('SET', receipt, ARGV[5] and fingerprint() or value, 'PX', ttl)
end
return 'stored'
