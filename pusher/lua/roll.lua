-- Tells a new sidecar whether the store can be trusted. It writes nothing.
-- KEYS: state. ARGV: the channel, the field of the mode's revision.
-- Returns the time in microseconds, the epoch, 1 if a sidecar has stored all its
-- items in it, the mode's revision, and the number of listeners.
local current, revision = unpack(redis.call('HMGET', KEYS[1], 'epoch', ARGV[2]))
local listeners = redis.pcall('PUBSUB', 'NUMSUB', ARGV[1])[2] or 0
return {whole(micros), current or '', counter(KEYS[1], 'whole'), revision or '', whole(listeners)}
