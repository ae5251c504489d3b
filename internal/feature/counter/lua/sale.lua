-- A stock that is loaded has a sale, in the record of its changes or else in a key of its own: an id,
-- the most units that it can have begun with, when selling may go on, and for each sidecar a count of
-- its scripts. A sidecar that finds another id than it knew, or a lower count, knows that Redis has lost
-- sales. It takes the stock down to what it last saw, and selling pauses so that the others can do the same.
-- A sidecar that knows of no sale cannot tell a loss from a start, so it gives the others a moment after the load.
local PAUSE, FIRST_PAUSE = 2000, 400
local MAX_COUNTS = 4096 -- bytes; the sidecars that have been idle longest make room

local function justStarted()
  local info = redis.pcall('INFO', 'server')
  return type(info) == 'string' and tonumber(string.match(info, 'uptime_in_seconds:(%d+)') or PAUSE) * 1000 <= PAUSE
end

-- checkSale returns the sale's id, the caller's count, the units that it has taken off, and how long to wait.
local function checkSale(key, name, newID, life, caller, seenID, seenCount, seenLeft)
  local version, id, most, resume, paused, counts =
    string.match(stock.sale or not stock.recorded and redis.call('GET', name) or '', '^(%d+) (%w+) (%S+) (%d+) (%d)(.*)$')
  checkVersion(version, VERSION)
  local function units() return tonumber(redis.pcall('GET', key)) or 0 end
  local before, count, after = string.match(counts or '', '^(.-) ' .. caller .. '=(%d+)(.*)$')
  count, counts = tonumber(count or counts and #counts >= MAX_COUNTS and seenCount or 0), count and before .. after or counts
  local lost = seenID ~= '' and (id ~= seenID or count < tonumber(seenCount))

  local pauses = lost
  if not id or lost and id == seenID then
    id, most, paused, count, counts, pauses = newID, units(), '0', 0, '', lost or justStarted()
    resume = stock.recorded and stock.agreed + FIRST_PAUSE or 0
  end
  most, resume, seenLeft = tonumber(most), tonumber(resume), tonumber(seenLeft)
  if pauses and paused == '0' then resume, paused = now() + PAUSE, '1' end
  local wait = resume > 0 and math.max(math.min(resume - now(), PAUSE), 0) or 0

  local cut = 0
  if lost and seenLeft < most then
    cut, most = math.max(math.min(units(), most - seenLeft), 0), seenLeft
    if cut > 0 then
      redis.call('DECRBY', key, whole(cut))
      stock.cut = cut
    end
  end
  counts = ' ' .. caller .. '=' .. whole(count + 1) .. counts
  counts = string.sub(counts, 1, (string.find(counts, ' ', MAX_COUNTS + 1, true) or 0) - 1)
  stock.sale = table.concat({VERSION, id, whole(most), whole(wait > 0 and resume or 0), paused .. counts}, ' ')
  if not stock.recorded then -- a key that expires then loses its sales
    local ttl = redis.call('PTTL', key)
    redis.call('SET', name, stock.sale, 'PX', ttl > 0 and math.min(ttl, tonumber(life)) or life)
  end
  return id, count + 1, cut, wait
end

