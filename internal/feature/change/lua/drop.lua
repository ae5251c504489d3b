-- drop forgets the batches up to an id, which the row has, and reports whether there were any.
-- The key was last compared with the row when the batch was taken, however late it is settled.
local function drop(id)
  local found = false
  while r.batches[1] and r.batches[1].id <= id do
    local b = table.remove(r.batches, 1)
    r.settled, r.writer, found = b.id, nil, true
    r.agreed = b.taken or r.batches[1] and r.batches[1].id or now
  end
  return found
end

-- wait returns the milliseconds until the nth batch is due, or -1 if there is none.
local function wait(n) return r.batches[n] and math.max(r.batches[n].began + rule.every - now, 0) or -1 end

