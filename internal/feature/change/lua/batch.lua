-- The changes that a row lacks are kept in batches, oldest first. A Redis that has gone back in
-- time must hold what may have been written apart from all later changes. So a batch takes
-- no more once it is due, or after a PAUSE, which such a return nearly always outlasts. A batch
-- that has both kinds of change all the same is known by its first, and is dropped whole.
local PAUSE, MAX_BATCHES = 1000, 6

-- join makes one batch of the nth and the next.
local function join(n)
  local b, later = r.batches[n], table.remove(r.batches, n + 1)
  for part, c in pairs(later.changes) do
    local sum = b.changes[part] or {by = '0'}
    b.changes[part] = {by = add(sum.by, c.by, 1), fixed = sum.fixed or c.fixed, said = c.said or sum.said,
      cut = c.cut and add(sum.cut or '0', c.cut, 1) or sum.cut}
  end
  for part, value in pairs(later.to) do
    if type(value) == 'string' or not b.changes[part] then b.to[part] = value end
  end
  b.id, b.first, b.changed = later.id, math.min(b.first, later.first), math.max(b.changed, later.changed)
end

-- pauseAfter weighs the pause after the nth batch. A return in time makes a long one, and
-- is soon found, so a pause counts for less as it gets older.
local function pauseAfter(n)
  local ended = r.batches[n + 1].first
  return math.abs(ended - r.batches[n].changed) / math.max(now - ended, 1)
end

-- makeRoom joins the two batches with the least pause between them. The first may be with a writer.
local function makeRoom()
  local best = 2
  for n = 3, #r.batches - 1 do
    if pauseAfter(n) < pauseAfter(best) then best = n end
  end
  join(best)
end

-- batch returns the batch that a change goes into. A change that may have been made long before
-- it is seen has its own. Batches that began together are due together.
local function batch()
  local last, made = r.batches[#r.batches], r.span and r.span.made or now
  local open, late = last and not last.taken and last.began + rule.every > now, made + PAUSE < now
  if not open or late or last.changed + PAUSE <= now then
    local id = math.max(now, (last and last.id or r.settled or 0) + 1)
    last = {id = id, began = open and last.began or now, first = made, changed = 0, changes = {}, to = {}}
    if #r.batches == MAX_BATCHES then makeRoom() end
    r.batches[#r.batches + 1] = last
  end
  last.first, last.changed = math.min(last.first, made), math.max(last.changed, late and made or now)
  for part, value in pairs(r.seen) do
    if type(value) == 'string' or not last.changes[part] then last.to[part] = value end
  end
  return last
end

-- note records that a part has gone from one value to another. `by` is the sum of the
-- steps between numbers. `fixed` says that the row is to have the new value whatever it
-- holds, and `said` is the last number that a client has set, as opposed to added. `cut` is the
-- part of a fall that the row may have already, and that takes it no lower than the key.
local function note(part, from, to, sets)
  local changes = batch().changes
  local c = changes[part] or {by = '0'}
  local adds = isNumber(to) and (from == false or isNumber(from))
  if adds then c.by = add(c.by, add(to, from or '0', -1), 1) end
  if not adds or sets and not from then c.fixed = true elseif sets then c.said = to end
  changes[part] = c
end

