-- Removes the record of a key that has been written, unless it is of a later
-- lease that still runs.
-- KEYS: the record. ARGV: the caller's token, if it has one.
local token, ends = unpack(redis.call('HMGET', KEYS[1], 'token', 'ends'))
if token and (token == ARGV[1] or ends - now() <= 0) then redis.call('DEL', KEYS[1]) end
return 0
