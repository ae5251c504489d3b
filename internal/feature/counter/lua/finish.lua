-- Forgets a closed epoch. The index still names its sub-keys.
-- KEYS: record. ARGV: epoch.
return redis.call('HGET', KEYS[1], 'epoch') == ARGV[1] and redis.call('DEL', KEYS[1]) or 0
