-- What a step that sells from a stock shares with the record.
--
--   recorded   given: there is a record
--   agreed     given: a time by which the key had been loaded
--   untouched  given: only heatsink has changed the key since a step last set `lent`
--   sale       given, and kept as the step leaves it
--   lent       set to the units that are out of the key in lots, or to false when their epoch has ended
--   lots       set with it: a hash on the key's slot whose field `lent` has the same, until it is `closed`
--   text       set to what the key now holds, which saves reading it
--   cut        set to the units that it has taken off for sales that Redis lost, which the row may have
local stock = {recorded = true, sale = r.sale, agreed = r.agreed}

-- runStep follows a look. `step` gets the keys after the record, and the script's own arguments.
local function runStep(step)
  local args = {}
  for i = own, #ARGV do args[#args + 1] = ARGV[i] end
  stock.untouched = r.untouched
  local ran, result = pcall(step, {unpack(KEYS, 3)}, args)
  if stock.lent ~= nil then r.lent, r.lots = stock.lent and whole(stock.lent) or nil, stock.lent and stock.lots or nil end
  r.sale = stock.sale
  return ran, result
end

-- endStep follows the look after the step.
local function endStep()
  if stock.lent ~= nil then r.untouched = stock.lent and true or nil end
  local change = stock.cut and r.batches[1] and r.batches[#r.batches].changes.v
  if change then change.cut = add(change.cut or '0', whole(stock.cut), 1) end
end

