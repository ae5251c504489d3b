-- Returns the cursor of the repair pass, having begun one if it is time, or else the milliseconds
-- until it is. Passes take at most a tenth of the time, or half if they are asked for.
-- KEYS: state. ARGV: the least pause between passes, in milliseconds.
local cursor, wanted, ended, took = unpack(redis.call('HMGET', KEYS[1], 'cursor', 'wanted', 'ended', 'took'))
if cursor then return cursor end
local time = now()
local wait = ended and ended + (wanted and took or math.max(tonumber(ARGV[1]), 9 * took)) - time or 0
if wait > 0 then return wait end
redis.call('HDEL', KEYS[1], 'wanted') -- which a full Redis allows
redis.call('HSET', KEYS[1], 'cursor', '0', 'began', whole(time))
return '0'
