-- KEYS: state. ARGV: some of its fields.
-- Returns the time in microseconds, and then what each field holds.
local reply = {whole(micros)}
for _, value in ipairs(redis.call('HMGET', KEYS[1], unpack(ARGV))) do
  reply[#reply + 1] = value or ''
end
return reply
