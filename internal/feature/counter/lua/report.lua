-- Adds what a sidecar has saved or spent to its epoch's credit, and returns the record.
-- KEYS: record. ARGV: epoch, the amount, the most credit, '1' if the sidecar has used the epoch.
local record, time = describe()
if record[1] ~= ARGV[1] then return record end
local credit, used = 5, 8
record[credit] = math.min(record[credit] + ARGV[2], tonumber(ARGV[3]))
if ARGV[4] == '1' then record[used] = 0 end
redis.call('HSET', KEYS[1], 'credit', whole(record[credit]), 'used', whole(time - record[used]))
return record
