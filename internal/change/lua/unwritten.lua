-- Returns how many batches a record has. It does not name the key, which would count as a write of that.
-- KEYS: record.
local packed = redis.call('GET', KEYS[1])
return packed and #cjson.decode(packed).batches or 0
