-- addSums takes, from argument number `at` on and for each sum: command, field, how many, sum.
-- It returns for each the value before it, or '' if it was not added: Redis refuses it, or
-- the value is so long that a part of the sum might overflow where the whole does not.
local function addSums(key, at)
  local function ran(...) return type(redis.pcall(...)) == 'number' end

  -- Each runs the callers' own command, so that Redis checks their right to it.
  local function run(command, field, count, sum)
    if command == 'hincrby' then return ran(command, key, field, sum) end
    if command == 'incrby' or command == 'decrby' then return ran(command, key, sum) end
    if not ran(command, key) then return false end
    if count > 1 and not ran(command .. 'by', key, count - 1) then
      for _ = 2, count do redis.call(command, key) end
    end
    return true
  end

  local results = {}
  for i = at, #ARGV, 4 do
    local command, field, count, sum = unpack(ARGV, i, i + 3)
    local before = redis.pcall(unpack(command == 'hincrby' and {'HGET', key, field} or {'GET', key})) or '0'
    local added = type(before) == 'string' and #before <= 15 and run(command, field, tonumber(count), sum)
    results[#results + 1] = added and before or ''
  end
  return results
end

