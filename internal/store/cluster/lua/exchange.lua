-- A node's heartbeat, with its batches.
-- KEYS[7...]: claims to drop. ARGV: node, milliseconds for which a heartbeat
-- counts, the serial of the first batch, batches.
local node, lifetime, serial = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])

local time = redis.call('TIME')
local previous = tonumber(redis.call('ZSCORE', nodes, node)) or 0
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local beat = math.max(now, previous + 1)
redis.call('ZADD', nodes, beat, node)
-- A silent node stays listed for a while, so that it need not start over after a short break.
redis.call('ZREMRANGEBYSCORE', nodes, 0, now - 3600 * 1000)

for i = 7, #KEYS do
  redis.call('DEL', KEYS[i])
end
for i = 4, #ARGV do
  append(node, serial + i - 4, ARGV[i])
end
for _, key in ipairs({meta, log, snapshot, nodes}) do
  redis.call('EXPIRE', key, RETENTION)
end

return {
  previous, beat, redis.call('ZCOUNT', nodes, now - lifetime, '+inf'),
  get('head'), get('cut'), get('overlap'), get('chunks'), get('size'), get('grown'),
}
