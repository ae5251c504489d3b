-- Claims the load of a missing key. ARGV: token, lock time, and 1 to believe 'absent'.
if redis.call('EXISTS', key) == 1 then
  return 'present'
end
local held = redis.call('GET', state)
if held == 'absent' and ARGV[3] == '1' then
  return 'absent'
elseif held and held ~= 'absent' then
  return 'busy'
end
redis.call('SET', state, ARGV[1], 'PX', ARGV[2])
return 'claimed'
