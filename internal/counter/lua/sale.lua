-- A stock that is loaded has a sale, in the record of its changes or else in a key of its own: an
-- id, a count of the scripts that have used it, the most units that it can have begun with, and when
-- selling may go on. A sidecar that finds another id than it knew, or a lower count, knows that Redis
-- has lost sales. It takes the stock down to what it last saw, and selling pauses so that the other
-- sidecars can do the same.
local PAUSE, NEVER_PAUSED, RESUMED = 2000, 0, -1

local function justStarted()
  local info = redis.pcall('INFO', 'server')
  return type(info) == 'string' and tonumber(string.match(info, 'uptime_in_seconds:(%d+)') or PAUSE) * 1000 <= PAUSE
end

-- checkSale returns the sale's id and count, the units that it has taken off, and how long to wait.
local function checkSale(key, name, newID, life, seenID, seenCount, seenLeft)
  local version, id, count, most, resume = string.match(stock.sale or not stock.recorded and redis.call('GET', name) or '', '^(%d+) (%w+) (%d+) (%S+) (%S+)$')
  checkVersion(version, VERSION)
  count, most, resume, seenLeft = tonumber(count), tonumber(most), tonumber(resume), tonumber(seenLeft)
  local lost = seenID ~= '' and (id ~= seenID or count < tonumber(seenCount))
  local function units() return tonumber(redis.pcall('GET', key)) or 0 end

  local pauses = lost
  if not id or lost and id == seenID then
    id, count, most, resume, pauses = newID, 0, units(), NEVER_PAUSED, lost or justStarted()
  end
  if pauses and resume == NEVER_PAUSED then resume = now() + PAUSE end
  local wait = resume > 0 and math.min(resume - now(), PAUSE) or 0
  if resume > 0 and wait <= 0 then resume, wait = RESUMED, 0 end

  local cut = 0
  if lost and seenLeft < most then
    cut, most = math.max(math.min(units(), most - seenLeft), 0), seenLeft
    if cut > 0 then
      redis.call('DECRBY', key, whole(cut))
      stock.cut = cut
    end
  end
  stock.sale = table.concat({VERSION, id, whole(count + 1), whole(most), whole(resume)}, ' ')
  if not stock.recorded then -- a key that expires then loses its sales
    local ttl = redis.call('PTTL', key)
    redis.call('SET', name, stock.sale, 'PX', ttl > 0 and math.min(ttl, tonumber(life)) or life)
  end
  return id, count + 1, cut, wait
end

