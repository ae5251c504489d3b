-- batch returns the batch that a change goes into. One that is due takes no more, and a
-- change that was made long before it is seen has its own. So a Redis that has gone back
-- in time holds what may have been written apart from all later changes.
local function batch()
  local n, made = #r.batches, r.span and r.span.made
  local last = r.batches[n]
  if not last or last.taken or (last.id + rule.every <= now or last.made ~= made) and n < MAX_BATCHES then
    last = {id = math.max(now, (last and last.id or r.settled or 0) + 1), made = made, changes = {}, to = {}}
    r.batches[n + 1] = last
  end
  last.changed = math.max(last.changed or 0, made or now)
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

-- restarted tells a part that was lost, and is counted from zero again, from one that was
-- lowered. A HyperLogLog cannot be lowered. For any other, where the command is not known
-- to lower it, the sign is that it is nearer to zero than to its last value.
local function restarted(part, from, to, kind)
  if not isNumber(from) or not isNumber(to) then return false end
  from, to = tonumber(from), tonumber(to)
  if part == 'n' and not r.collection then return to < from end
  return (not kind or kind == 'rise') and math.abs(to) < math.abs(to - from) and to < math.abs(from) and not (rule.stock and to >= 0)
end

-- lookAtNothing is look for a missing key. That is no change, unless its last member was taken.
-- A script does not say which it did, and is believed if there was just one.
local function lookAtNothing(ran)
  if r.gone then return false end
  local size = r.seen.n
  if r.collection and isNumber(size) and (ran == 'other' or ran == 'script' and (rule.overwrite or size == '1')) then
    r.seen.n = '0'
    note('n', size, '0')
  end
  r.gone = true
  return true
end

-- look records how the key differs from what was last seen, and reports whether it does.
-- In a span, the kind of command that has run since is known. Outside one, the writer
-- was a direct client, or one whose command could only be announced. `ran` is the kind of
-- such a command that has just been answered.
local function look(ran)
  local span = r.span or {}
  local kind = span.kind or ran or r.announced and r.announced.till > now and r.announced.kind
  local values, shape = read()
  if not values then return lookAtNothing(span.kind or ran) end

  local before, appeared, sets = r.seen, r.gone, kind == 'set' or kind == 'replace'
  if span.standIn then values.n = before.n end -- it has only some of the key
  r.seen, r.gone, r.collection = values, nil, shape ~= 'string' or nil
  local differs = appeared
  for part, to in pairs(values) do
    local from = before[part]
    local anew, unseen = appeared or restarted(part, from, to, span.kind and 'known' or kind), from == nil and not appeared
    if anew then from = false end
    if unseen or anew and kind ~= 'replace' and not r.absent then r.unproven = rule.loads end
    differs = differs or to ~= from

    if type(to) ~= 'string' then -- a deletion is no change
    elseif unseen or to == from then
      if rule.overwrite and (unseen or span.kind and kind ~= 'delete') then note(part, to, to) end
    elseif anew and not kind and rule.loads and not rule.overwrite then -- who knows what it started from?
    elseif not span.blind or isNumber(to) and not sets then
      note(part, from, to, sets)
    elseif sets then
      note(part, UNFIT, to)
    end
  end
  r.absent = nil
  return differs
end

