-- Makes an empty sub-key. Returns why not, or ''.
-- KEYS: sub-key.
local refusal = evicts()
if refusal then return refusal end
redis.call('ZADD', KEYS[1], VERSION, 'open')
return ''
