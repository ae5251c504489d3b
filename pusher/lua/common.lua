-- Put before every script. All times are Redis's own, in milliseconds, so the
-- sidecars' clocks play no part.
local micros = micros() -- one reading for the whole script
local now = math.floor(micros / 1000)

-- Lets the script write although Redis is over maxmemory, which is when operators
-- need their controls most. Redis refuses only a script's first write, and never an
-- HDEL. It is for what is small and bounded, so not for the counts.
local function ignoreMaxmemory(state) redis.call('HDEL', state, '') end

-- An epoch lasts as long as the state does, so a new one shows that it was lost.
local function epoch(state)
  local current = redis.call('HGET', state, 'epoch')
  if not current or not string.match(current, '^%d+%.%d+$') then
    current = whole(math.floor(micros / 1000000)) .. '.' .. whole(micros % 1000000)
    ignoreMaxmemory(state)
    redis.call('HSET', state, 'epoch', current, 'seq', '0', 'evicted', '0', 'whole', '0')
  end
  return current
end

local function counter(state, field)
  local n = redis.call('HGET', state, field)
  return n and #n < 16 and string.match(n, '^%d+$') or '0'
end

-- Messages are numbered, so that a sidecar can tell when it has missed one.
local function announce(state, channel, body)
  local current, seq = epoch(state), whole(counter(state, 'seq') + 1)
  redis.call('HSET', state, 'seq', seq)
  redis.pcall('PUBLISH', channel, '{"v":1,"epoch":"' .. current .. '","seq":' .. seq .. ',"body":' .. body .. '}')
  return seq
end

-- Removes up to batch members from a sorted set and the hash that goes with it:
-- those scored up to due, or else the lowest past limit.
local function trim(index, data, due, limit, batch)
  local n = math.max(redis.call('ZCOUNT', index, '-inf', whole(due)), redis.call('ZCARD', index) - limit)
  if n > 0 then
    local gone = redis.call('ZRANGE', index, 0, math.min(n, batch) - 1)
    redis.call('ZREM', index, unpack(gone))
    redis.call('HDEL', data, unpack(gone))
  end
end

-- A key's count: when it was last reported; until when it needs no announcing;
-- its accesses, writes, hits and bytes, which fade by e each second and so are
-- rates; and the accesses in each tenth of its window, as a ring.
local COUNT, COUNT_SIZE, BUCKETS = '<ddffffI4I4I4I4I4I4I4I4I4I4', 72, 10
local AT, QUIET, RATES, RING = 1, 2, 3, 7

