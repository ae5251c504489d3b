-- Has the key's value written as it is, for a mark of format 1, which says only that it has changed.
look()
if r.gone and #r.batches == 0 then return 0 end
if not r.gone then
  for _, part in ipairs(rule.parts) do
    if type(r.seen[part]) == 'string' then note(part, r.seen[part], r.seen[part]) end
  end
end
r.agreed = 0
mayWriteWhenFull()
save()
return 1
