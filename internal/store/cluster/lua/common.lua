-- Put before each of the other scripts, which all get the same keys.
--
-- meta holds: format; head, the number of the last entry; cut, the number up to
-- which the snapshot stands in for entries; overlap, the last entry that the
-- snapshot may include; chunks and size, the snapshot's length and bytes; and
-- grown, the bytes in the log.
local meta, log, snapshot, nodes, draft, lease = unpack(KEYS, 1, 6)

local function get(name)
  return tonumber(redis.call('HGET', meta, name)) or 0
end

if get('format') > FORMAT then
  return redis.error_reply('NEWERFORMAT ' .. get('format'))
end

-- A key that was evicted or deleted makes the others useless. Once they are
-- gone too, every node misses its heartbeat and publishes all it knows.
if get('format') == 0
  or redis.call('XLEN', log) ~= get('head') - get('cut')
  or redis.call('LLEN', snapshot) ~= get('chunks') then
  redis.call('UNLINK', meta, log, snapshot, nodes, draft, lease)
  redis.call('HSET', meta, 'format', FORMAT)
  redis.call('EXPIRE', meta, RETENTION)
end

local function append(node, serial, batch)
  redis.call('XADD', log, string.format('%d-0', get('head') + 1), 'node', node, 'serial', serial, 'batch', batch)
  redis.call('HINCRBY', meta, 'head', 1)
  redis.call('HINCRBY', meta, 'grown', #batch + #node)
  redis.call('EXPIRE', log, RETENTION)
end
