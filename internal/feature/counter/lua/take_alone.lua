-- One take, from a key that has all of its units. Returns 1 or 0.
-- KEYS: key. ARGV: the units.
local text = redis.pcall('GET', KEYS[1]) or '0'
if type(text) == 'table' then return text end
if text ~= '0' and not string.find(text, '^%-?[1-9]%d*$') then
  return redis.error_reply('ERR value is not an integer or out of range')
end
if tonumber(text) < tonumber(ARGV[1]) then return 0 end
local left = redis.pcall('DECRBY', KEYS[1], ARGV[1])
return type(left) == 'table' and left or 1
