-- Makes the draft the snapshot, and drops the entries that it stands in for.
-- ARGV: node, cut, overlap, chunks, size, what grown was at the cut.
local cut, chunks = tonumber(ARGV[2]), tonumber(ARGV[4])

if redis.call('GET', lease) ~= ARGV[1] then
  return 0
end
redis.call('DEL', lease)
if redis.call('LLEN', draft) ~= chunks or cut < get('cut') or cut > get('head') then
  return 0
end
redis.call('UNLINK', snapshot)
if chunks > 0 then
  redis.call('RENAME', draft, snapshot)
  redis.call('EXPIRE', snapshot, RETENTION)
end
redis.call('XTRIM', log, 'MINID', string.format('%d-0', cut + 1))
redis.call('HSET', meta, 'cut', ARGV[2], 'overlap', ARGV[3], 'chunks', ARGV[4], 'size', ARGV[5],
  'grown', math.max(0, get('grown') - tonumber(ARGV[6])))
return 1
