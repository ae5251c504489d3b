-- Runs around a client's write. Own arguments: the step, and the kind of command.
-- 'begin' and 'finish' are in its transaction, and 'next' is both, between two writes that share one.
-- 'announce' and 'done' are around a write that has none. 'try' only shows whether the user may run it.
local step, kind = ARGV[own], ARGV[own + 1]
mayWriteWhenFull()
if step == 'begin' then
  begin(kind)
elseif step == 'next' then
  finish()
  begin(kind)
elseif step == 'finish' then
  finish()
elseif step == 'try' then
  look()
elseif step == 'done' then
  look(kind)
  if r.missed and (kind == 'delete' or r.missed.till < now or emptied(r.missed.size, kind)) then r.missed = nil end
else
  look()
  r.announced = kind ~= 'delete' and {kind = kind, till = now + HEARSAY} or nil
end
save()
return 0
