-- drop forgets the batches up to an id, which the row has, and reports whether there were any.
local function drop(id)
  local found = false
  while r.batches[1] and r.batches[1].id <= id do
    r.settled, r.writer, found = table.remove(r.batches, 1).id, nil, true
    r.agreed = r.batches[1] and r.batches[1].id or now
  end
  return found
end

-- wait returns the milliseconds until the nth batch is due, or -1 if there is none.
local function wait(n) return r.batches[n] and math.max(r.batches[n].began + rule.every - now, 0) or -1 end

