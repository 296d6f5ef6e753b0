-- Takes a node out of the count, and lets another make the snapshot that it had begun.
-- ARGV: node.
if redis.call('GET', lease) == ARGV[1] then
  redis.call('UNLINK', lease, draft)
end
return redis.call('ZREM', nodes, ARGV[1])
