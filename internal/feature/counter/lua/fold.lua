-- Adds to the key what it has not absorbed of some totals. Returns {} if the epoch is not open.
-- Otherwise: 1 if the key was changed behind the epoch's back, the sums that it could not take,
-- the earliest time of what was added, and the units that were given up.
-- KEYS: record, hold, key. ARGV: epoch; '' or, if the totals are final, 'all' or 'lost' for
-- a sub-key that has gone; the life of a hold in milliseconds; '1' if the key is loaded and not persisted; then each member and its total.
local key, final = KEYS[3], ARGV[2] ~= ''
local r, fields, deltas, changes = unabsorbed(5)
if not r then return {} end
local function set(name, value) changes[#changes + 1], changes[#changes + 2] = name, value end

local time, spoiled, givenUp, dropped = now(), false, 0, 0
mayWriteWhenFull()
if not r.left then
  local ttl = redis.call('PTTL', key)
  spoiled = ttl ~= -1
  -- Each increment loads the key first. So these came before its deletion, and must not start it from zero.
  if ttl == -2 and ARGV[4] == '1' then fields, dropped = {}, #changes / 2 end
else
  stock.lots = KEYS[1]
  local sold, text = -deltas.s, redis.pcall('GET', key)
  deltas.s, givenUp, spoiled = judgeStock(r, text, sold, stock.untouched)
  if not final then
    deltas.s = spoiled and deltas.s or 0
    givenUp, stock.lent = -deltas.s, r.lent - sold
    set('lent', whole(stock.lent))
    if not spoiled then set('left', text) end
  else
    stock.lent = false
    if ARGV[2] == 'lost' and deltas.s > 0 then deltas.s, givenUp = 0, deltas.s end -- who knows what was sold?
  end
  if spoiled then
    set('foreign', 1)
    redis.call('SET', KEYS[2], 'writer', 'PX', ARGV[3])
  end
end

for _, field in ipairs(fields) do
  local refusal = addTo(key, field, deltas[field])
  if type(refusal) == 'table' then return refusal end
  if refusal then dropped, spoiled = dropped + 1, true end
end

set('folded', whole(time))
if final then set('closed', 1) end
for i = 1, #changes, 1000 do redis.call('HSET', KEYS[1], unpack(changes, i, math.min(i + 999, #changes))) end
return {spoiled and 1 or 0, dropped, tonumber(r.folded), givenUp}
