-- restarted tells a part that was lost, and is counted from zero again, from one that was
-- lowered. A HyperLogLog cannot be lowered. For any other, where the command is not known
-- to lower it, the sign is that it is nearer to zero than to its last value.
local function restarted(part, from, to, kind)
  if not isNumber(from) or not isNumber(to) then return false end
  from, to = tonumber(from), tonumber(to)
  if part == 'n' and not r.collection then return to < from end
  return (not kind or kind == 'rise') and math.abs(to) < math.abs(to - from) and to < math.abs(from) and not (rule.stock and to >= 0)
end

-- emptied records that a collection's members were taken, if that is what a kind of command does to
-- one that has gone. A script does not say which it did, and is believed if there was just one.
local function emptied(size, kind)
  if kind ~= 'other' and not (kind == 'script' and (rule.overwrite or size == '1')) then return false end
  if r.gone then r.seen.n = '0' end
  note('n', size, '0')
  return true
end

-- lose deals with a collection's members that have all gone. Outside a span, if it was seen a moment ago
-- and has not expired, the cause may be a command whose 'done' is still to come, such as a blocking pop.
local function lose(size)
  if not r.collection or not isNumber(size) then return end
  if r.span and r.span.kind then return emptied(size, r.span.kind) end
  if (r.fresh or 0) <= now then return end
  r.missed = {size = add(size, r.missed and r.missed.till >= now and r.missed.size or '0', 1), till = now + HEARSAY}
end

-- look records how the key differs from what was last seen, and reports whether it does.
-- In a span, the kind of command that has run since is known. Outside one, the writer
-- was a direct client, or one whose command could only be announced. `ran` is the kind of
-- such a command that has just been answered. `text` is as for read.
local function look(ran, text)
  local span = r.span or {}
  local kind = span.kind or ran or r.announced and r.announced.till > now and r.announced.kind
  local values, shape = read(text)
  if not values then -- which is no change, unless its last member was taken
    if r.gone then return false end
    r.gone = true
    lose(r.seen.n)
    return true
  end

  local before, appeared, sets = r.seen, r.gone, kind == 'set' or kind == 'replace'
  if span.standIn then values.n = before.n end -- it has only some of the key
  r.seen, r.gone, r.collection = values, nil, shape ~= 'string' or nil
  local differs = appeared
  for part, to in pairs(values) do
    local from = before[part]
    local anew, unseen = appeared or restarted(part, from, to, span.kind and 'known' or kind), from == nil and not appeared
    if anew and not appeared and part == 'n' then lose(from) end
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
  r.absent, r.untouched = nil, not differs and r.untouched or nil
  return differs
end

