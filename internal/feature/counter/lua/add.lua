-- Stores totals that a sub-key may not have members for. Returns how many, or 0 if it takes no more.
-- KEYS: sub-key. ARGV: the most members, then each total and its member.
if not redis.call('ZSCORE', KEYS[1], 'open') or redis.call('ZCARD', KEYS[1]) > tonumber(ARGV[1]) then return 0 end
return redis.call('ZADD', KEYS[1], 'GT', 'CH', unpack(ARGV, 2))
