-- Changes KEYS[1] if it holds ARGV[1]: to ARGV[2] for ARGV[3] milliseconds, for good
-- if that is 0, or to nothing if ARGV[2] is empty.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then
  return 0
elseif ARGV[2] == '' then
  redis.call('DEL', KEYS[1])
elseif ARGV[3] == '0' then
  redis.call('SET', KEYS[1], ARGV[2])
else
  redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
end
return 1
