-- What the scripts of marks and locks share.
-- A full Redis refuses a script's first write only if that may take memory. This one
-- cannot, so values still reach the database when they are most at risk.
local function mayWriteWhenFull(lasting) redis.call('PERSIST', lasting) end

-- CLAIM is the field of a taken hash that names the claim. No mark is empty.
local CLAIM = ''

