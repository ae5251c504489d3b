-- Runs a step of a load on a persisted key, after the functions of package change. The row
-- lacks the changes in the key's record, so those are added to what the step stores.
-- KEYS: key, record, then the step's others. Own arguments: whether a write is waiting, whether
-- the step is confirm, the place of the arguments of put among its own or 0, then the step's.
local PATIENCE = 2000 -- milliseconds for which a write-back under way is waited for
local forWrite, confirms, putAt = ARGV[own] == 'true', ARGV[own + 1] == 'true', tonumber(ARGV[own + 2])
local keys, args = {key, unpack(KEYS, 3)}, {}
for i = own + 3, #ARGV do args[#args + 1] = ARGV[i] end
local missing = redis.call('EXISTS', key) == 0
local writing = r.writer and (not missing or r.writer.at + PATIENCE > now)

if putAt == 0 then
  local result = step(keys, args)
  if (result == 'claimed' or type(result) == 'table' and result[1] == 'claimed') and r.settled ~= r.loadedAfter then
    r.loadedAfter = r.settled
    save()
  end
  if result ~= 'claimed' or not writing then return result end
  redis.call('DEL', keys[2])
  return 'busy'
end

-- After a write-back, nobody knows whether the query came before or after its commit.
local kind = args[putAt]
if kind and (writing or r.settled ~= r.loadedAfter) then
  if redis.call('GET', keys[2]) == args[1] then redis.call('DEL', keys[2]) end
  return missing and 'lost' or 'present'
end
look()
local result = step(keys, args)
-- The key may be another's, or have been written since it was stored. Only in the second case is it the row's.
if not kind or result == 'lost' or result == 'present' and (missing or not confirms or kind == 'absent') then return result end

local row = {}
if kind == 'string' then row.v = args[putAt + 2] end
for i = putAt + 2, kind == 'hash' and #args or 0, 2 do row['f' .. args[i]] = args[i + 1] end
if result ~= 'present' then r.seen, r.collection, r.gone = read() or {}, kind == 'hash' or nil, nil end
if kind == 'absent' and not forWrite then
  r.gone = true
  if not packed then return result end
else
  rebase(row, {})
  r.gone = redis.call('EXISTS', key) == 0 or nil
  r.absent = kind == 'absent' and now + 10000 or nil -- so the write starts from nothing
end
save()
return result
