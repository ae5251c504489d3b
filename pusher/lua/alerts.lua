-- Adds a sidecar's rates to the fleet's sums, and opens and ends incidents.
-- KEYS: state, sums, their ends, incidents, watchers. ARGV: the state's field that
-- says that an incident is open, and an alertRequest as JSON.
-- Returns the tick, the ledger's birth, and then each incident that is open or that
-- has just ended, as JSON.
--
-- A key's sum is sampled at each tick of Redis's clock. A sidecar adds its rate to the
-- ticks since its last call, so none is counted twice, whatever the pace of each.
local TICK, TICKS, MOST_SUMS, LIFE, RECEIPT_LIFE = 250, 12, 1024, 7200000, 30000
local SUM, SUM_SIZE = '<' .. string.rep('d', 1 + TICKS), 8 * (1 + TICKS) -- the latest tick, then a ring
local CROWD = '' -- the name of the incident of the keys that have no room for their own
local request, tick = cjson.decode(ARGV[2]), math.floor(now / TICK)
local rates = request.rates or {}
ignoreMaxmemory(KEYS[1])

-- Gives each rate the highest of the sums that it has been added to.
local function addRates()
  local names, sums, ends, grown = {}, {}, {}, false
  for i, r in ipairs(rates) do names[i] = r.name end
  local first = tick - math.min(math.ceil(request.covers / TICK), TICKS) + 1
  if request.tick <= tick then first = math.max(first, request.tick + 1) end -- or else it is another clock's

  for i, stored in ipairs(redis.call('HMGET', KEYS[2], unpack(names))) do
    local s = stored and #stored == SUM_SIZE and {struct.unpack(SUM, stored)}
    if not (s and s[1] <= tick and s[1] > tick - TICKS) then s, grown = {tick - TICKS}, true end
    for t = s[1] + 1, tick do s[2 + t % TICKS] = 0 end
    s[1], rates[i].sum = tick, 0
    for t = first, tick do
      s[2 + t % TICKS] = s[2 + t % TICKS] + rates[i].rate
      rates[i].sum = math.max(rates[i].sum, s[2 + t % TICKS])
    end
    sums[2 * i - 1], sums[2 * i] = names[i], struct.pack(SUM, unpack(s))
    ends[2 * i - 1], ends[2 * i] = whole(now + TICK * TICKS), names[i]
  end
  redis.call('ZADD', KEYS[3], unpack(ends))
  redis.call('HSET', KEYS[2], unpack(sums))
  if grown then
    trim(KEYS[3], KEYS[2], now, MOST_SUMS, 2 * #rates)
    redis.call('PEXPIRE', KEYS[2], LIFE)
    redis.call('PEXPIRE', KEYS[3], LIFE)
  end
end

-- Returns the stored ledger, with its incidents aged to now. It fails if that is malformed.
local function readLedger(text)
  local ledger = cjson.decode(text)
  local passed = math.max(now - ledger.at, 0)
  assert(type(ledger.born) == 'string')
  for _, o in pairs(ledger.open) do
    assert(type(o.id) == 'string' and type(o.name) == 'string' and type(o.sender) == 'string')
    for _, field in ipairs({'threshold', 'rate', 'peak', 'age', 'lasted', 'quiet'}) do assert(type(o[field]) == 'number') end
    -- Time in which no sidecar could report is not time in which the key was quiet.
    o.age, o.quiet = o.age + passed, o.quiet + math.min(passed, 2 * request.interval)
  end
  for id, receipt in pairs(ledger.receipts) do
    if now - receipt.at > RECEIPT_LIFE then ledger.receipts[id] = nil end
  end
  return ledger
end

if #rates > 0 then addRates() end
local found, ledger = pcall(readLedger, redis.call('HGET', KEYS[4], 'ledger'))
if not found then ledger = {born = whole(micros), open = {}, receipts = {}} end
local open, named, wasOpen = ledger.open, 0, next(ledger.open) ~= nil

for name, o in pairs(open) do
  for _, id in ipairs(request.closed or {}) do
    if o.id == id then open[name] = nil end
  end
  if open[name] and name ~= CROWD then named = named + 1 end
end

-- Stores an incident, unless its key has one or there is no room.
local function admit(o)
  if open[o.name] or o.name ~= CROWD and named >= request.most then return end
  open[o.name], o.quiet = o, 0
  if o.name ~= CROWD then named = named + 1 end
end

local function judge(name, id, rate, least)
  if rate >= least then
    admit({id = id, name = name, sender = request.sender, threshold = request.threshold, rate = rate, peak = 0, age = 0, lasted = 0})
  end
  local o = open[name]
  if o and rate >= (name == CROWD and 1 or o.threshold * request.lasting) then
    o.peak, o.lasted, o.quiet = math.max(o.peak, rate), o.age, 0
  end
end

-- A shared incident that is missing from the same ledger has ended. If its receipt names
-- this sidecar, the reply that said so was lost.
local reply = {whole(tick), ledger.born}
for _, o in ipairs(request.known or {}) do
  local receipt = ledger.receipts[o.id]
  if receipt and receipt.to == request.sender then
    o.ended, o.peak, o.lasted = receipt.ended, receipt.peak, receipt.lasted
    reply[#reply + 1] = cjson.encode(o)
  elseif not o.shared or ledger.born ~= request.born then
    admit(o)
  end
end

local crowd = request.more
for _, r in ipairs(rates) do
  judge(r.name, r.id, r.sum, request.threshold)
  if not open[r.name] and r.sum >= request.threshold then crowd = crowd + 1 end
end
judge(CROWD, request.crowd_id, crowd, 1)

local last = false
if request.leaving then
  redis.call('ZREM', KEYS[5], request.sender)
  last = redis.call('ZCOUNT', KEYS[5], whole(now), '+inf') == 0
end

for name, o in pairs(open) do
  -- The sidecar that sent the start has the first chance, so that its queue keeps the order.
  local mayEnd = o.sender == request.sender or o.left
  if o.quiet >= request.calm + (mayEnd and 0 or request.grace) then
    o.ended, open[name] = 'calm', nil
  elseif last then
    o.ended, open[name] = 'stopped', nil
  elseif request.leaving and o.sender == request.sender then
    o.left = true
  end
  if o.ended then ledger.receipts[o.id] = {to = request.sender, at = now, ended = o.ended, peak = o.peak, lasted = o.lasted} end
  reply[#reply + 1] = cjson.encode(o)
end

if wasOpen or #reply > 2 then
  ledger.at = now
  redis.call('HSET', KEYS[4], 'ledger', cjson.encode(ledger))
  redis.call('PEXPIRE', KEYS[4], LIFE)
end
if not next(open) then
  redis.call('HDEL', KEYS[1], ARGV[1])
  return reply
end
redis.call('HSET', KEYS[1], ARGV[1], '1')
if not request.leaving and redis.call('ZADD', KEYS[5], whole(now + request.grace), request.sender) > 0 then
  redis.call('ZREMRANGEBYSCORE', KEYS[5], '-inf', whole(now))
end
redis.call('PEXPIRE', KEYS[5], LIFE)
return reply
