-- Returns the record, or 'format1' if there is an epoch of that format to close first.
-- Given a reason, it keeps another epoch from following the one that it finds.
-- KEYS: record, hold, the record of format 1. ARGV: [the reason, the hold's life in milliseconds].
if redis.call('HEXISTS', KEYS[3], 'epoch') == 1 then return 'format1' end
local record = describe()
if ARGV[1] and #record > 0 and redis.call('PTTL', KEYS[2]) < tonumber(ARGV[2]) then
  mayWriteWhenFull()
  redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[2])
end
return record
