-- KEYS: periods of the fleet's traffic.
-- Returns each as it is stored, or '' if there is none.
local reply = {}
for i, key in ipairs(KEYS) do reply[i] = redis.call('HGET', key, 'summary') or '' end
return reply
