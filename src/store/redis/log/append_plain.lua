-- Appends one event to each of several channels, in the common case: the channel has a head and no state, and the
-- event neither ends it nor takes it past its limit in bytes. This costs Redis little more than half of what
-- `append.lua` does, since it defines no function and turns few texts into numbers. `head.lua` describes the formats.
--
-- KEYS       for each channel its head and its log, and then the idempotency keys of the first channels' events
-- ARGV[1..7] what the channels share
-- ARGV[8..]  for each channel its topic and its event's body
-- Returns the stamp of the events, and then the offset of each. For any other case, also an error, it gives 0 and
-- leaves the channel as it was.
local KEYS, ARGV, call, try, format, match = KEYS, ARGV, redis.call, redis.pcall, string.format, string.match
local retain_events, retain_bytes, retention_ms, step_ms = ARGV[1] + 0, ARGV[2] + 0, ARGV[3] + 0, ARGV[4] + 0
local log_ttl_ms, head_ttl_ms, key_ttl_ms = ARGV[5], ARGV[6], ARGV[7]
local count, now = (#ARGV - 7) / 2, now_in_microseconds()
local stamp = format('%d', now)
local needed_until = (now - now % 1000) / 1000 + retention_ms

local answer = { now }
for index = 1, count do
  local head_key, log_key, key = KEYS[2 * index - 1], KEYS[2 * index], KEYS[2 * count + index]
  local topic, body = ARGV[2 * index + 6], ARGV[2 * index + 7]
  answer[index + 1] = 0
  local head = try('GET', head_key)
  local offset, previous_stamp, born, bytes, floor, kept_until =
    match(type(head) == 'string' and head or '', '^(%d+) (%d+) (%d+) 0 (%d+) (%d+) (%d+) 0$')
  local total_bytes = offset and bytes + #body
  -- Digits of the same length compare as their numbers do.
  if offset and #previous_stamp == #stamp and previous_stamp < stamp
    and (total_bytes <= retain_bytes or total_bytes - floor <= retain_bytes) and not (key and try('GET', key)) then
    -- More than a step to spare means that the retention has been shortened.
    local number, spare_ms = offset + 1, kept_until - needed_until
    local renews = spare_ms <= 0 or spare_ms > step_ms
    offset, kept_until = format('%d', number), renews and format('%d', needed_until + step_ms) or kept_until
    local id = stamp .. '-' .. offset
    local record = offset .. ' ' .. stamp .. ' ' .. previous_stamp .. ' 0 ' .. bytes .. ' ' .. body
    local new_head = offset .. ' ' .. stamp .. ' ' .. born .. format(' 0 %d ', total_bytes) .. floor .. ' ' .. kept_until .. ' 0'
    -- The head goes first, since it can be put back and an entry cannot. Only a renewal may create the log.
    local added
    if renews then
      added = try('SET', head_key, new_head, 'PX', head_ttl_ms).ok and try('XADD', log_key, id, 'r', record)
    else
      added = try('SET', head_key, new_head, 'KEEPTTL').ok and try('XADD', log_key, 'NOMKSTREAM', id, 'r', record)
    end
    if added == id then
      if key then
        call('SET', key, offset .. ' ' .. stamp, 'PX', key_ttl_ms)
      end
      if renews then
        call('PEXPIRE', log_key, log_ttl_ms)
        if born + retention_ms * 1000 < now then
          call('XTRIM', log_key, 'MINID', format('%d', now - retention_ms * 1000))
        end
      end
      if number > retain_events then
        call('XTRIM', log_key, 'MAXLEN', ARGV[1])
      end
      call(PUBLISH, topic, record)
      answer[index + 1] = number
    else
      try('SET', head_key, head, 'KEEPTTL')
    end
  end
end
return answer
