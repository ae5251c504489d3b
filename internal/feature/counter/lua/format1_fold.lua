-- Closes an epoch of format 1, whose buckets sold units that were still in the key.
-- Returns what fold.lua does.
-- KEYS: record, key. ARGV: epoch, then for each sum of a sealed sub-key: its number, the
-- sub-key's sequence number, the field and the sum.
local record, key = KEYS[1], KEYS[2]
local version, epoch, closed, quota, folded = unpack(redis.call('HMGET', record, 'v', 'epoch', 'closed', 'quota', 'folded'))
checkVersion(version, '1')
if epoch ~= ARGV[1] or closed then return {} end

local deltas, fields = {}, {}
for i = 2, #ARGV, 4 do
  local shard, seq, field, sum = unpack(ARGV, i, i + 3)
  local foldedSeq, absorbed = unpack(redis.call('HMGET', record, 'seq:' .. shard, 'sum:' .. shard .. ':' .. field))
  if tonumber(seq) > tonumber(foldedSeq or 0) then
    if not deltas[field] then fields[#fields + 1] = field end
    deltas[field] = (deltas[field] or 0) + sum - (absorbed or 0)
  end
end
if quota ~= '0' and redis.call('EXISTS', key) == 0 then fields = {} end -- a deleted stock stays deleted

mayWriteWhenFull()
local dropped = 0
for _, field in ipairs(fields) do
  local refusal = addTo(key, field, deltas[field])
  if type(refusal) == 'table' then return refusal end
  if refusal then dropped = dropped + 1 end
end
redis.call('HSET', record, 'closed', 1)
return {0, dropped, tonumber(folded), 0}
