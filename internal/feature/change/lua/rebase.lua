-- rebase makes the key the row, plus the changes that the row does not have yet. `row` has
-- each part that is not NULL. `was` is the row before the
-- write that has just been made, and is empty after none.
local function rebase(row, was)
  for _, part in ipairs(rule.parts) do
    if part ~= 'n' then
      local value = row[part] or false
      for i, b in ipairs(r.batches) do
        local c = b.changes[part]
        if c and c.said and c.said == was[part] then c.fixed = true end
        if not c then
        elseif c.fixed or c.said and (c.said == value or c.said == row[part] or not value) or
          not isNumber(value or '0') or rule.overwrite or r.agreed == 0 or i == 1 and r.writer then
          value = b.to[part]
        else
          value = add(value or '0', c.by, 1)
          if c.cut and isNumber(b.to[part]) then
            value = add(value, whole(math.max(math.min(b.to[part] - value, tonumber(c.cut)), 0)), 1)
          end
        end
        b.to[part] = value
      end

      local seen = r.seen[part]
      if seen == value or seen == UNFIT or isNumber(seen) and isNumber(value) and add(seen, value, -1) == '0' then
      elseif r.gone then
        r.seen[part] = value
      elseif type(value) == 'string' then
        write(part, value)
        r.seen[part] = value
      elseif part ~= 'v' then
        redis.call('HDEL', key, part:sub(2))
        r.seen[part] = false
      end
    end
  end
  r.unproven = nil
end

