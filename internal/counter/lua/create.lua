-- Makes an empty sub-key, which expires unless it is used. Returns why not, or ''.
-- KEYS: sub-key. ARGV: its life in milliseconds.
local refusal = evicts()
if refusal then return refusal end
redis.call('ZADD', KEYS[1], VERSION, 'open')
redis.call('PEXPIRE', KEYS[1], ARGV[1])
return ''
