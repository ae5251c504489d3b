-- What the scripts of marks and locks share.
local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function whole(n) return string.format('%.0f', n) end

-- A full Redis refuses a script's first write only if that may take memory. This one
-- cannot, so values still reach the database when they are most at risk.
local function mayWriteWhenFull(lasting) redis.call('PERSIST', lasting) end

-- CLAIM is the field of a taken hash that names the claim. No mark is empty.
local CLAIM = ''

