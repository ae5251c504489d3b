-- Says what a fold would make of the key, and works where Redis refuses writes. Returns {} if
-- the epoch is not open. Otherwise: its credit, then each field, its value and what that lacks.
-- KEYS: record, key. ARGV: epoch, what this has cost, then each member and its total.
local r, fields, deltas = unabsorbed(3)
if not r then return {} end
redis.pcall('HINCRBY', KEYS[1], 'credit', whole(-ARGV[2]))
local result = {r.credit - ARGV[2]}
for _, field in ipairs(fields) do
  local text = redis.pcall(unpack(field == 's' and {'GET', KEYS[2]} or {'HGET', KEYS[2], string.sub(field, 3)}))
  if type(text) == 'string' then
    local n = #result
    result[n + 1], result[n + 2], result[n + 3] = field, text, r.left and judgeStock(r, text, -deltas.s) or deltas[field]
  end
end
return result
