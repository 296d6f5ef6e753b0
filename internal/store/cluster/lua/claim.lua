-- Returns the batch of the pin that holds, which is the one given unless another
-- of the same or a later generation came first. The winner goes into the log at
-- once, so that it outlives a node that dies after its first response.
-- KEYS[7]: the claim. ARGV: node, generation, milliseconds to keep the claim, batch.
local claim = KEYS[7]

local held = redis.call('HMGET', claim, 'generation', 'batch')
if held[1] and tonumber(held[1]) >= tonumber(ARGV[2]) then
  return held[2]
end
redis.call('HSET', claim, 'generation', ARGV[2], 'batch', ARGV[4])
redis.call('PEXPIRE', claim, ARGV[3])
append(ARGV[1], 0, ARGV[4])
return ARGV[4]
