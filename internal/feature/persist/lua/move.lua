-- move puts the marks that are due first in taken, and returns all that are there, those of
-- an unfinished claim too. A change from now on makes a new mark, which settle leaves.
-- KEYS: due, taken. ARGV: the claim, the most to return.
local function move(dueBy)
  local room = ARGV[2] - math.max(redis.call('HLEN', KEYS[2]) - 1, 0)
  local due = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', dueBy, 'WITHSCORES', 'LIMIT', 0, math.max(room, 0))
  for i = 1, #due, 2 do
    redis.call('ZREM', KEYS[1], due[i])
    redis.call('HSETNX', KEYS[2], due[i], due[i + 1])
  end

  local marks = {}
  for _, mark in ipairs(redis.call('HKEYS', KEYS[2])) do
    if mark ~= CLAIM then marks[#marks + 1] = mark end
  end
  if #marks > 0 then
    mayWriteWhenFull(KEYS[1])
    redis.call('HSET', KEYS[2], CLAIM, ARGV[1])
  end
  return marks
end

