-- Frees the lock, if that term still holds it.
-- KEYS: lock, state. ARGV: the term.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('HDEL', KEYS[2], 'held')
return redis.call('DEL', KEYS[1])
