-- Runs takes on the key itself, up to the first that it lacks the units for, and lends a lot.
-- Returns a state, the takes that were sold, the units left in the key, the lot, and what checkSale does.
-- The state is 'missing'; 'whole'; 'open' if lots may be out; or 'gather' if those must come back first.
-- KEYS: key, record, the record of format 1, [sale].
-- ARGV: '1' if there should be enough; the caller's epoch, its member, that one's total and the lot
-- that it wants; six for checkSale; then each take's units, and how many it must leave.
local key, record, FIRST_TAKE, LOT_SHARE = KEYS[1], KEYS[2], 12, 32
local sale = {'', 0, 0, 0}
local function reply(state, sold, left, lot)
  stock.text = left and math.abs(left) < 2 ^ 52 and whole(left)
  return {state, sold or 0, whole(left or 0), lot or 0, unpack(sale)}
end

local found = redis.call('EXISTS', key, record, record, KEYS[3], KEYS[3], KEYS[3], KEYS[3])
if found >= 4 and redis.call('HEXISTS', KEYS[3], 'epoch') == 1 then return reply('gather') end
if found % 2 == 0 then return reply('missing') end
if KEYS[4] then sale = {checkSale(key, KEYS[4], unpack(ARGV, 6, 11))} end

local last = sale[4] > 0 and 0 or #ARGV
-- fit returns how many takes so many units are enough for, and their sum.
local function fit(units)
  local count, sum = 0, 0
  for i = FIRST_TAKE, last, 2 do
    if units - sum - ARGV[i] < tonumber(ARGV[i + 1]) then break end
    count, sum = count + 1, sum + ARGV[i]
  end
  return count, sum
end

local name, r = 'sum:' .. ARGV[3], {}
if found % 4 >= 2 then
  r.v, r.epoch, r.closed, r.foreign, r.left, r.lent, r.sum =
    unpack(redis.call('HMGET', record, 'v', 'epoch', 'closed', 'foreign', 'left', 'lent', name))
  checkVersion(r.v, VERSION)
end
local open = r.epoch and not r.closed
stock.lots = record
if not open then stock.lent = false end

if not open and ARGV[1] == '1' and last >= FIRST_TAKE then -- this saves a GET
  local _, asked = fit(math.huge)
  local units = redis.call('DECRBY', key, whole(asked)) + asked
  local count, sum = fit(units)
  if sum < asked then redis.call('DECRBY', key, whole(sum - asked)) end
  return reply('whole', count, units - sum)
end

local text = redis.call('GET', key)
if text ~= '0' and not string.find(text, '^%-?[1-9]%d*$') then
  return redis.error_reply('ERR value is not an integer or out of range')
end
local units = tonumber(text)
if open and (r.foreign or stock.cut or text ~= r.left and not stock.untouched) then return reply('gather', 0, units) end
local count, sum = fit(units)
if not open or count == 0 then
  if sum > 0 then redis.call('DECRBY', key, whole(sum)) end
  return reply(open and 'open' or 'whole', count, units - sum)
end

-- The record comes first, so that a user who may not write it has taken nothing.
local mine = r.epoch == ARGV[2]
local lot = mine and math.min(tonumber(ARGV[5]), math.floor((units - sum) / LOT_SHARE)) or 0
local total = math.max(mine and tonumber(ARGV[4]) or 0, tonumber(r.sum or 0))
local lent = r.lent + lot - (total - (r.sum or 0))
redis.call('HSET', record, 'left', whole(units - sum - lot), 'lent', whole(lent), name, whole(total))
local left = redis.pcall('DECRBY', key, whole(sum + lot))
if type(left) == 'table' then
  stock.lent = lent - lot
  redis.call('HSET', record, 'left', text, 'lent', whole(stock.lent))
  return left
end
stock.lent = lent
return reply('open', count, left, lot)
