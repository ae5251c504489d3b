-- Runs `step`, a script that may add to the key, in one step with recording that.
look()
r.span = {kind = 'other'}
local ran, result = runStep(step)
if not r.gone then
  look(nil, stock.text)
  endStep()
  r.span = nil
  if not pcall(save) then -- Redis is full, and the step has written nothing
    mayWriteWhenFull()
    save()
  end
end
if not ran then error(result, 0) end
return result
