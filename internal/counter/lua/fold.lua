-- Adds to the key what it has not absorbed of some snapshots. An older snapshot, or
-- one of another epoch, adds nothing. Returns how many sums the key could not take,
-- and 1 if the epoch should close because the key was changed behind its back,
-- and, if it has folded, the time of the fold before.
-- KEYS: record, key. ARGV: epoch, '1' if the snapshots are final, then for each:
-- shard, sequence number, count, and that many pairs of field and sum.
local record, key = KEYS[1], KEYS[2]
if currentEpoch() ~= ARGV[1] or redis.call('HEXISTS', record, 'closed') == 1 then return {0, 0} end

local deltas, fields, absorbed = {}, {}, {}
local at = 3
while at <= #ARGV do
  local shard, seq, last = ARGV[at], ARGV[at + 1], at + 2 + 2 * ARGV[at + 2]
  if tonumber(seq) > tonumber(redis.call('HGET', record, 'seq:' .. shard) or 0) then
    absorbed['seq:' .. shard] = seq
    for i = at + 3, last, 2 do
      local field, name = ARGV[i], 'sum:' .. shard .. ':' .. ARGV[i]
      if not deltas[field] then fields[#fields + 1] = field end
      deltas[field] = (deltas[field] or 0) + ARGV[i + 1] - (redis.call('HGET', record, name) or 0)
      absorbed[name] = ARGV[i + 1]
    end
  end
  at = last + 1
end

local quota, units, folded = unpack(redis.call('HMGET', record, 'quota', 'units', 'folded'))
local stock, ttl = quota ~= '0', redis.call('PTTL', key)
local spoiled = ttl ~= -1 or stock and redis.pcall('GET', key) ~= units

mayWriteWhenFull()
local dropped = 0
for _, field in ipairs(fields) do
  local delta, result = whole(deltas[field]), nil
  if deltas[field] == 0 or stock and ttl == -2 then -- a deleted stock stays deleted
  elseif field == 's' then
    result = redis.pcall('INCRBY', key, delta)
  else
    result = redis.pcall('HINCRBY', key, string.sub(field, 3), delta)
  end
  if type(result) == 'table' then
    local overwritten = result.err:find('WRONGTYPE') or result.err:find('not an integer') or result.err:find('overflow')
    if not overwritten then return result end
    dropped, spoiled = dropped + 1, true
  end
end

local time = whole(now())
for name, value in pairs(absorbed) do redis.call('HSET', record, name, value) end
redis.call('HSET', record, 'folded', time)
if #fields > 0 then
  redis.call('HSET', record, 'moved', time, 'units', whole(units + (stock and deltas.s or 0)))
end
if ARGV[2] == '1' then redis.call('HSET', record, 'closed', 1) end
return {dropped, spoiled and 1 or 0, tonumber(folded)}
