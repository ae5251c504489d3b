-- addTo adds to one field of a key, named as in a sub-key. It returns true if the key has been
-- overwritten with something that cannot be added to, and any other error as it is.
local function addTo(key, field, delta)
  if delta == 0 then return end
  local command = field == 's' and {'INCRBY', key} or {'HINCRBY', key, string.sub(field, 3)}
  command[#command + 1] = whole(delta)
  local result = redis.pcall(unpack(command))
  if type(result) ~= 'table' then return end
  return (result.err:find('WRONGTYPE') or result.err:find('not an integer') or result.err:find('overflow')) and true or result
end

