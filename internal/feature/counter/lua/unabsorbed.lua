-- unabsorbed compares the members and totals in ARGV, from number `at` on, with the record
-- in KEYS[1]. It returns nothing unless the epoch in ARGV[1] is open. Otherwise it returns the
-- record, the fields in order, what each lacks, and the record's new fields and values.
local function unabsorbed(at)
  local flat, r = redis.call('HGETALL', KEYS[1]), {}
  for i = 1, #flat, 2 do r[flat[i]] = flat[i + 1] end
  checkVersion(r.v, VERSION)
  if r.epoch ~= ARGV[1] or r.closed then return end

  local fields, deltas, absorbed = {}, {}, {}
  if r.left then fields, deltas = {'s'}, {s = 0} end
  for i = at, #ARGV, 2 do
    local name = 'sum:' .. ARGV[i]
    local sign, field = string.match(ARGV[i], '^%w+([+-])(.*)$')
    local more = math.max(ARGV[i + 1] - (r[name] or 0), 0)
    if not deltas[field] then fields[#fields + 1] = field end
    deltas[field] = (deltas[field] or 0) + (sign == '-' and -more or more)
    if more > 0 then absorbed[#absorbed + 1], absorbed[#absorbed + 2] = name, ARGV[i + 1] end
  end
  return r, fields, deltas, absorbed
end

-- judgeStock says what becomes of a stock whose key holds text, if its epoch ends after so many
-- more units were sold from lots. It returns what to add to the key, the units that are given up,
-- and whether another writer has changed the key. That may have been a SET, which replaced the
-- lots too, and may have come before those sales. So the lots go, and the sales count again.
-- More can have been sold than lent only if the key's node has lost writes.
local function judgeStock(r, text, sold, untouched)
  local units = type(text) == 'string' and string.find(text, '^%-?%d+$') and tonumber(text)
  if units and (text == r.left or untouched) and not r.foreign then return math.max(r.lent - sold, math.min(-units, 0)), 0, false end
  local unsold, again = math.max(r.lent - sold, 0), math.max(math.min(units or 0, sold, tonumber(r.lent)), 0)
  return 0 - again, unsold + again, true
end

