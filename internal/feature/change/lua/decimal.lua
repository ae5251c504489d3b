-- Exact arithmetic on decimal text. Lua's own numbers are exact only up to 2^53.

local function isNumber(text)
  return type(text) == 'string' and #text <= 64 and not text:find('^%-?0%d') and
    (text:find('^%-?%d+$') or text:find('^%-?%d+%.%d+$')) ~= nil
end

-- add returns a + sign * b, with no zero to spare.
local function add(a, b, sign)
  local fracA, fracB = a:match('%.(%d+)') or '', b:match('%.(%d+)') or ''
  local scale = math.max(#fracA, #fracB)
  if scale == 0 and #a < 16 and #b < 16 then return whole(a + sign * b + 0) end

  local columns, width = {}, #a + #b + scale + 1
  local function put(text, frac, times)
    local digits = (text:gsub('[-.]', '') .. ('0'):rep(scale - #frac)):reverse()
    if text:sub(1, 1) == '-' then times = -times end
    for i = 1, #digits do columns[i] = (columns[i] or 0) + times * digits:sub(i, i) end
  end
  put(a, fracA, 1)
  put(b, fracB, sign)
  local function carried(times) -- gives false if the sum has the other sign
    local digits, carry = {}, 0
    for i = 1, width do
      local sum = times * (columns[i] or 0) + carry
      digits[width + 1 - i], carry = whole(math.abs(sum % 10)), math.floor(sum / 10)
    end
    return carry == 0 and table.concat(digits)
  end
  local digits, minus = carried(1), ''
  if not digits then digits, minus = carried(-1), '-' end
  local frac = digits:sub(width - scale + 1):gsub('0+$', '')
  return minus .. digits:sub(1, width - scale):match('^0*(%d+)$') .. (frac == '' and '' or '.' .. frac)
end

