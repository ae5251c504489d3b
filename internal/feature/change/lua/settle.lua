-- Ends the writing of a batch. Returns the milliseconds until the one after it is due, or -1.
-- Own arguments: the writer's round, and 'failed', 'unmatched' or the batch's id. Then
-- may come, for each part, its value in the row before and after: '' for NULL, or else '=' and the text.
local round, outcome = ARGV[own], ARGV[own + 1]
local written = tonumber(outcome)
if written and not drop(written) or not written and (not r.writer or r.writer.round ~= round) then return wait(1) end

mayWriteWhenFull()
r.writer, r.unmatched = nil, outcome == 'unmatched' or nil
if ARGV[own + 2] then
  local was, row = {}, {}
  for i, part in ipairs(rule.parts) do
    was[part], row[part] = ARGV[own + 2 * i]:match('^=(.*)'), ARGV[own + 2 * i + 1]:match('^=(.*)')
  end
  look()
  rebase(row, was)
end
save()
return wait(written and 1 or 2)
