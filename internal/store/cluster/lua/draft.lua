-- Adds batches to the next snapshot. Returns 0 unless the node holds the lease
-- or, with its first batches, can take it.
-- ARGV: node, milliseconds of lease, batches so far, batches.
local node, holder = ARGV[1], redis.call('GET', lease)

if tonumber(ARGV[3]) == 0 and (not holder or holder == node) then
  redis.call('UNLINK', draft)
elseif holder ~= node then
  return 0
end
redis.call('SET', lease, node, 'PX', ARGV[2])
if #ARGV > 3 then
  redis.call('RPUSH', draft, unpack(ARGV, 4))
  redis.call('PEXPIRE', draft, ARGV[2])
end
return 1
