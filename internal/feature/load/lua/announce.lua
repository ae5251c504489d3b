-- Has Redis invalidate KEYS[1] if it is missing, which a DEL alone does not. The first
-- DEL stops a user who could set the key, and not delete it again.
if redis.call('EXISTS', KEYS[1]) == 0 then
  redis.call('DEL', KEYS[1])
  redis.call('SET', KEYS[1], '')
  redis.call('DEL', KEYS[1])
end
return 0
