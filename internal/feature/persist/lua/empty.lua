-- Claims marks, due or not, of a backlog that is no longer used.
if redis.call('EXISTS', KEYS[1], KEYS[2]) == 0 then return {} end
return move('+inf')
