-- Runs `step`, a script that adds to the key what its sub-keys have had acknowledged. That must
-- reach the row even if the key has gone, or Redis is full.
-- The third number in its reply, if any, is the time of the fold before.
mayWriteWhenFull()
begin('fold')
local ran, result = runStep(step)
r.span.made = ran and tonumber(result[3])
finish()
endStep()
save()
if not ran then error(result, 0) end
return result
