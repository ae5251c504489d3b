-- Forgets a closed epoch of format 1. In that format, this keeps another from opening for a while.
-- KEYS: record. ARGV: epoch, that while in milliseconds.
if redis.call('HGET', KEYS[1], 'epoch') ~= ARGV[1] then return 0 end
redis.call('DEL', KEYS[1])
redis.call('HSET', KEYS[1], 'hold:v2', whole(now() + ARGV[2]))
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
