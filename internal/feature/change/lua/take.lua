-- Gives a writer the changes that are due, as one batch. Returns a word and a number, and
-- for 'batch' and 'foreign' more, as parseTaken reads it.
-- Own arguments: the writer's ledger and round, a foreign round that has been fenced off,
-- the id up to which all is written, the time up to which all was written before Redis went
-- back in time, 'all' to take what is not due, and the time until which an older version of
-- heatsink may have written the row.
local ledger, round, fenced, written, void, all, upgraded = unpack(ARGV, own, own + 6)
local UNMATCHED_LIFE = 86400000 -- for which changes wait for a row, once their key has gone
local SALE_LIFE = 660000 -- longer than a sidecar remembers a sale, since it takes a missing one for a loss
if r.agreed < tonumber(void) then r.unproven = rule.loads end
local dropped = drop(tonumber(written))
for i = #r.batches, 1, -1 do
  if r.batches[i].first <= tonumber(void) then
    table.remove(r.batches, i)
    dropped, r.writer = true, i > 1 and r.writer or nil
  end
end
if r.writer and r.writer.ledger ~= ledger and r.writer.round ~= fenced then
  return {'foreign', 0, r.writer.ledger, r.writer.round}
end
if r.gone and r.unmatched and r.batches[1] and r.batches[#r.batches].id + UNMATCHED_LIFE < now then dropped = drop(math.huge) end
local lots = r.lots and redis.pcall('HMGET', r.lots, 'lent', 'closed') -- a sidecar without persist may have changed them
local relent = lots and not lots.err and (not lots[2] and lots[1] or nil) ~= r.lent
if relent then
  r.lent = not lots[2] and lots[1] or nil
  r.lots = r.lent and r.lots
end
local found = look() or relent
r.span = nil -- of a client that may not run MULTI

local absolute, b = r.agreed <= tonumber(upgraded), r.batches[1]
local horizon = (all == 'all' or found and not r.gone or absolute) and math.huge or now - rule.every
if not b or b.began > horizon and not r.writer then
  if not b and absolute then r.agreed, found = now, true end
  if not b and r.gone and r.sale and r.saved + SALE_LIFE < now then r.sale, found = nil, true end
  if (found or dropped) and (packed or not r.gone) then
    mayWriteWhenFull()
    save()
  end
  for _, value in pairs(r.seen) do
    if value == UNFIT and not r.gone then return {'unfit', wait(1)} end
  end
  return {r.gone and 'missing' or 'same', wait(1)}
end

local again = r.writer ~= nil -- the row may have this very batch, so nothing joins it
while not again and r.batches[2] and r.batches[2].began <= horizon do join(1) end
b.taken, r.writer = again and b.taken or now, {ledger = ledger, round = round, at = now}

-- An older version may have copied later values over the row. Those are then given, so that
-- it does not fall. Their own batches count as whole values too, as under a mark of format 1.
local copied = r.batches[2] and b.taken <= tonumber(upgraded)
if copied then b.taken = 0 end
mayWriteWhenFull()
save()

local function flag(on) return on and 1 or 0 end
local reply = {'batch', b.id, b.changed, flag(absolute), flag(again), flag(r.unproven)}
for _, part in ipairs(rule.parts) do
  local c, to = b.changes[part], b.to[part]
  for n = 2, copied and #r.batches or 1 do
    if type(r.batches[n].to[part]) == 'string' then to = r.batches[n].to[part] end
  end
  if to == nil then to = r.seen[part] end
  reply[#reply + 1] = {type(to) == 'string' and to or flag(to), c and c.by or '', flag(c and c.fixed), c and c.said or '', c and c.cut or ''}
end
return reply
