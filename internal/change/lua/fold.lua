-- Runs `step`, a script that adds to the key what its sub-keys have had acknowledged. That must
-- reach the row even if the key has gone, or Redis is full. Its keys follow the record, and
-- the third number in its reply, if any, is the time of the fold before.
local args = {}
for i = own, #ARGV do args[#args + 1] = ARGV[i] end
mayWriteWhenFull()
begin('fold')
local ran, result = pcall(step, {unpack(KEYS, 3)}, args)
r.span.made = ran and tonumber(result[3])
finish()
save()
if not ran then error(result, 0) end
return result
