-- Marks members as looked after, and takes over some that nobody has marked for a while,
-- which it returns.
-- KEYS: index. ARGV: that while in microseconds, how many to take over, then the members.
local mark = micros()
for i = 3, #ARGV do redis.call('ZADD', KEYS[1], whole(mark), ARGV[i]) end
if ARGV[2] == '0' then return {} end
local strays = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', whole(mark - ARGV[1]), 'LIMIT', 0, ARGV[2])
if #strays > 0 then mayWriteWhenFull('ZREM') end
for _, stray in ipairs(strays) do redis.call('ZADD', KEYS[1], whole(mark), stray) end
return strays
