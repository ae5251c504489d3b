-- Adds sums to a key, in one step with recording that, after the functions of package change.
-- Returns -2 if the key must be loaded first. Own arguments: the sums.
look()
if r.gone and rule.loads then return -2 end
r.span = {kind = 'other'}
local results = addSums(key, own)
if table.concat(results) ~= '' then -- or else a full Redis would refuse the save
  look()
  r.span = nil
  pcall(save) -- an error would say that nothing was added
end
return results
