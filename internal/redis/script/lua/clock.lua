-- Redis's clock. Sidecars use no other for what they share.
local function micros()
  local clock = redis.call('TIME')
  return clock[1] * 1000000 + clock[2]
end

-- now is in milliseconds.
local function now() return math.floor(micros() / 1000) end

-- whole writes an integer, which Redis would otherwise give an exponent.
local function whole(n) return string.format('%.0f', n) end
