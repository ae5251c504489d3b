-- Claims the marks that are due, and sees whether Redis has gone back in time: its state then
-- has an older clock than the ledger. Returns what backlog.claim reads, or {} without the lock.
-- KEYS: due, taken, lock, state. ARGV: as for move, then milliseconds to look ahead, the term,
-- and the ledger's id, clock and cutoff.
local ledger, clock, void = unpack(redis.call('HMGET', KEYS[4], 'ledger', 'clock', 'void'))
if redis.call('GET', KEYS[3]) ~= ARGV[4] or ledger ~= ARGV[5] then return {} end

local time, lost = now(), tonumber(clock or 0) < tonumber(ARGV[6])
local marks = move(whole(time + ARGV[3]))
void = math.max(void or 0, lost and ARGV[7] or 0)
if lost then
  mayWriteWhenFull(KEYS[4])
  redis.call('HSET', KEYS[4], 'clock', ARGV[6], 'void', whole(void))
end
local first = redis.call('ZRANGE', KEYS[1], 0, 0, 'WITHSCORES')[2]
return {math.max(time, ARGV[6] + 1), void, lost and 1 or 0, first and math.max(first - time, 0) or -1, marks}
