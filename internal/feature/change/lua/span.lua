-- A span is a client's commands on the key in one atomic step. `begin` comes before each
-- kind of command, and `finish` after the last.

-- Time goes on between the scripts of a transaction. So a key with less than NEAR
-- milliseconds to live is given HOLD, until finish.
local NEAR, HOLD = 250, 500

-- standIn puts back what the record knows of a key that has vanished since it was loaded,
-- so that the command starts from the right value.
local function standIn(span)
  span.standIn, span.blind = true, true
  for part, value in pairs(r.seen) do
    if part ~= 'n' and type(value) == 'string' and pcall(write, part, value) then r.gone, span.blind = nil, nil end
  end
end

local function begin(kind)
  local span = r.span or {}
  local wasThere = not r.gone
  look()
  if kind == 'replace' and not rule.delta or r.gone and (kind == 'delete' or span.kind and wasThere) then
    span.anew, span.standIn, span.blind = true, nil, nil -- the client itself starts the key again
  elseif r.gone and not span.anew and (rule.loads and (r.absent or 0) < now or kind == 'fold' and rule.stock) then
    if kind == 'fold' and rule.stock and not r.seen.v and not rule.overwrite then -- or its sales would go with it
      r.seen.v, r.unproven = '0', rule.loads
    end
    standIn(span)
  end
  local ttl = redis.call('PTTL', key)
  if ttl >= 0 and ttl < NEAR and redis.pcall('PEXPIREAT', key, whole(now + HOLD)) == 1 then
    span.expires, span.held = now + ttl, now + HOLD
  end
  span.kind, r.span = kind, span
end

local function finish()
  local span = r.span or {}
  look()
  if span.standIn then -- the next command loads it whole
    redis.pcall('DEL', key)
    r.gone = true
  elseif span.held and math.abs(now + redis.call('PTTL', key) - span.held) < NEAR / 5 then
    redis.pcall('PEXPIREAT', key, whole(span.expires))
  end
  r.span = nil
end

