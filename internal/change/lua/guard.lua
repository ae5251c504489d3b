-- Runs around a client's write. Own arguments: the step, and the kind of command.
-- 'begin' and 'finish' are in its transaction. 'announce' and 'done' are around one that has none.
-- 'try' only shows whether the user may run it.
local step, kind = ARGV[own], ARGV[own + 1]
mayWriteWhenFull()
if step == 'begin' then
  begin(kind)
elseif step == 'finish' then
  finish()
elseif step == 'try' then
  look()
elseif step == 'done' then
  look(kind)
else
  look()
  r.announced = kind ~= 'delete' and {kind = kind, till = now + 2000} or nil
end
save()
return 0
