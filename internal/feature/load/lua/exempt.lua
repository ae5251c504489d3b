-- Sets KEYS[1] for ARGV[1] milliseconds. A full Redis accepts the client's DEL, and
-- so must accept this: it does once a script has begun to write.
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], '', 'PX', ARGV[1])
return 0
