-- Shared by the scripts that add entries to a log.

-- Moves the head past one event. Returns the event's record, offset and stamp. A caller that has only the size of the
-- body gives '' for it, and gets the record's header.
local function next_record(head, now, ends, body, body_bytes)
  local previous_stamp, bytes = digits(head.stamp), digits(head.bytes)
  head.offset, head.stamp, head.ended = head.offset + 1, math.max(now, head.stamp + 1), ends
  head.bytes = head.bytes + body_bytes
  local offset, stamp = digits(head.offset), digits(head.stamp)
  return offset .. ' ' .. stamp .. ' ' .. previous_stamp .. ' ' .. ends .. ' ' .. bytes .. ' ' .. body, offset, stamp
end

-- Finds the oldest entry that has at least `bytes` before it, or else the one with `last_stamp`. Returns its stamp and
-- the bytes before it, or nil if the log has no such entry.
local function first_entry_past(log_key, bytes, last_stamp)
  local entry, may_skip = first_entry(log_key, 0, last_stamp), true
  while entry do
    local _, stamp = position_of(entry)
    local before = bytes_before(entry)
    if before >= bytes or stamp >= last_stamp then
      return stamp, before
    end
    -- The events of an array have consecutive stamps. If they are alike, this passes over most of those that must go.
    local count = math.floor((bytes - before) / (#record_of(entry) + 1))
    local later = may_skip and count > 1 and first_entry(log_key, math.min(stamp + count, last_stamp), last_stamp)
    may_skip = later and bytes_before(later) < bytes
    entry = may_skip and later or call('XRANGE', log_key, '(' .. entry[1], '+', 'COUNT', 1)[1]
  end
end

