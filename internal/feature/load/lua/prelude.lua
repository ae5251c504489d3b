-- The application's key, and what loads keep beside it. keys.go says what each holds.
local key, state, receipt, exemption = KEYS[1], KEYS[2], KEYS[3], KEYS[4]

-- fingerprint is equal for equal values. It is '' for a key that is missing, or
-- of a type that no load makes.
local function fingerprint()
  local kind = redis.call('TYPE', key).ok
  if kind == 'string' then
    return 's' .. redis.sha1hex(redis.call('GET', key))
  elseif kind ~= 'hash' then
    return ''
  end
  local flat, fields = redis.call('HGETALL', key), {}
  for i = 1, #flat, 2 do
    fields[#fields + 1] = redis.sha1hex(#flat[i] .. ':' .. flat[i] .. flat[i + 1])
  end
  table.sort(fields)
  return 'h' .. redis.sha1hex(table.concat(fields))
end

-- put makes the key what the arguments from number `at` say: a type, a TTL in
-- milliseconds or 0, and the value or the fields. With the type 'absent' it
-- deletes the key, and the TTL is that of the state.
local function put(at)
  local kind, ttl = ARGV[at], ARGV[at + 1]
  if kind == 'string' then
    redis.call('SET', key, ARGV[at + 2])
  else
    redis.call('DEL', key)
    for i = at + 2, #ARGV, 2 do
      redis.call('HSET', key, ARGV[i], ARGV[i + 1])
    end
  end
  if ttl == '0' then
    return
  elseif kind == 'absent' then
    redis.call('SET', state, 'absent', 'PX', ttl)
  else
    redis.call('PEXPIRE', key, ttl)
  end
end

-- release ends a claim, and reports whether the token still held it.
local function release(token)
  return redis.call('GET', state) == token and redis.call('DEL', state) == 1
end

