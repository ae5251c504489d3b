-- Lists a sidecar as a peer, and tells it where the fleet stands.
-- KEYS: state, peers, their details. ARGV: its id, its details, their life, most
-- peers, the epoch in which it has stored all its items, and then fields of the
-- state: those of the items' revisions, and the one that says an incident is open.
-- Returns the time in microseconds, the epoch, the latest message's number, the
-- number of peers, and then what those fields hold.
local LIFE = 600000
ignoreMaxmemory(KEYS[1])
redis.call('ZADD', KEYS[2], whole(now + ARGV[3]), ARGV[1])
redis.call('HSET', KEYS[3], ARGV[1], whole(now) .. ' ' .. ARGV[2])
trim(KEYS[2], KEYS[3], now, ARGV[4], 64)
redis.call('PEXPIRE', KEYS[2], LIFE)
redis.call('PEXPIRE', KEYS[3], LIFE)

local current = epoch(KEYS[1])
if current == ARGV[5] and counter(KEYS[1], 'whole') ~= '1' then redis.call('HSET', KEYS[1], 'whole', '1') end

local peers = redis.call('ZCOUNT', KEYS[2], whole(now), '+inf')
local reply = {whole(micros), current, counter(KEYS[1], 'seq'), whole(peers)}
for _, revision in ipairs(redis.call('HMGET', KEYS[1], unpack(ARGV, 6))) do
  reply[#reply + 1] = revision or ''
end
return reply
