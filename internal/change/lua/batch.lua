-- The changes that a row lacks are kept in batches, oldest first. A Redis that has gone back in
-- time must hold what may have been written apart from all later changes. So a batch takes
-- no more once it is due, or after a PAUSE, which is the least that such a return is taken to last.
local PAUSE, MAX_BATCHES = 1000, 6

-- join makes one batch of the nth and the next.
local function join(n)
  local b, later = r.batches[n], table.remove(r.batches, n + 1)
  for part, c in pairs(later.changes) do
    local sum = b.changes[part] or {by = '0'}
    b.changes[part] = {by = add(sum.by, c.by, 1), fixed = sum.fixed or c.fixed, said = c.said or sum.said}
  end
  for part, value in pairs(later.to) do
    if type(value) == 'string' or not b.changes[part] then b.to[part] = value end
  end
  b.id, b.changed = later.id, math.max(b.changed, later.changed)
end

-- makeRoom joins the two batches with the shortest pause between them, or the oldest of those
-- with a whole one. The first may be with a writer.
local function makeRoom()
  local best = 2
  for n = 3, #r.batches - 1 do
    if r.batches[n + 1].pause < r.batches[best + 1].pause then best = n end
  end
  join(best)
end

-- batch returns the batch that a change goes into. A change that was made long before it is
-- seen has its own. Batches that began together are due together.
local function batch()
  local last, made = r.batches[#r.batches], r.span and r.span.made
  local open = last and not last.taken and last.began + rule.every > now
  local pause = last and not made and math.min(now - last.changed, PAUSE) or PAUSE
  if not open or pause == PAUSE then
    local id = math.max(now, (last and last.id or r.settled or 0) + 1)
    last = {id = id, began = open and last.began or now, pause = pause, changed = 0, changes = {}, to = {}}
    if #r.batches == MAX_BATCHES then makeRoom() end
    r.batches[#r.batches + 1] = last
  end
  last.changed = math.max(last.changed, made or now)
  for part, value in pairs(r.seen) do
    if type(value) == 'string' or not last.changes[part] then last.to[part] = value end
  end
  return last
end

-- note records that a part has gone from one value to another. `by` is the sum of the
-- steps between numbers. `fixed` says that the row is to have the new value whatever it
-- holds, and `said` is the last number that a client has set, as opposed to added.
local function note(part, from, to, sets)
  local changes = batch().changes
  local c = changes[part] or {by = '0'}
  local adds = isNumber(to) and (from == false or isNumber(from))
  if adds then c.by = add(c.by, add(to, from or '0', -1), 1) end
  if not adds or sets and not from then c.fixed = true elseif sets then c.said = to end
  changes[part] = c
end

