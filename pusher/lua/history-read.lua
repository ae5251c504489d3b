-- KEYS: periods of the fleet's traffic.
-- Returns each as it is stored, or '' if there is none, or something of another type.
local reply = redis.call('MGET', unpack(KEYS))
for i = 1, #KEYS do reply[i] = reply[i] or '' end
return reply
