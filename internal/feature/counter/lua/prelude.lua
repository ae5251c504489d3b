-- What the scripts of a record and its sub-keys share.
local VERSION = '2'

-- A full Redis refuses a script's first write only if that may take memory. This
-- one cannot, so a key can still be folded and deleted there.
local function mayWriteWhenFull(removal) redis.call(removal or 'HDEL', KEYS[1], '') end

-- evicts returns why this node cannot be trusted with a key that has no TTL.
local function evicts()
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then return 'unknown-policy' end
  return string.find(info, 'maxmemory_policy:allkeys', 1, true) and 'evicts'
end

local function checkVersion(version, wanted)
  if version and version ~= wanted then
    error('heatsink: this key was split by a later version of heatsink', 0) -- Redis 6 garbles a table
  end
end

-- describe returns the record in KEYS[1] as parseRecord reads it, and the time.
local function describe()
  local version, epoch, tags, closed, left, credit, opened, folded, used =
    unpack(redis.call('HMGET', KEYS[1], 'v', 'epoch', 'tags', 'closed', 'left', 'credit', 'opened', 'folded', 'used'))
  checkVersion(version, VERSION)
  if not epoch then return {} end
  local time = now()
  return {epoch, tags, closed and 1 or 0, left and 1 or 0, tonumber(credit), time - opened, time - folded, time - used}, time
end

