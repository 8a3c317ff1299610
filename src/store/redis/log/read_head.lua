-- Comes before `read.lua`, and answers its commonest call before any function is defined, which halves the cost:
-- the head alone, of a channel that has no state and needs no renewal.
if ARGV[9] == 'head' then
  local offset, stamp, born, ended, bytes =
    string.match(redis.call('GET', KEYS[1]) or '', '^(%d+) (%d+) (%d+) ([01]) (%d+) %d+ %d+ 0$')
  if offset and redis.call('PTTL', KEYS[1]) >= tonumber(ARGV[offset == '0' and 5 or 7]) then
    return { { offset + 0, stamp + 0, born + 0, ended + 0, 0, 0, bytes + 0 }, '', 0, 0, 0 }
  end
end

