-- Runs `step`, a script that may add to the key, in one step with recording that. Its keys follow the record.
local args = {}
for i = own, #ARGV do args[#args + 1] = ARGV[i] end
look()
r.span = {kind = 'other'}
local ran, result = pcall(step, {unpack(KEYS, 3)}, args)
if not r.gone and look() or not r.gone and not packed then
  r.span = nil
  pcall(save) -- an error would say that nothing was changed
end
if not ran then error(result, 0) end
return result
