-- Shared by the scripts that follow it.
--
-- A channel's head is the text "<offset> <stamp> <born> <ended: 0 or 1> <bytes> <floor> <kept_until> <has_state: 0 or 1>".
-- `bytes` counts all bodies so far, and `floor` is at most the bytes before the log's oldest entry. `kept_until` is
-- the millisecond until which an append has made the log live, or 0 once another script has written the head.
-- The first release leaves out the last two fields.
-- A log entry has the id <stamp>-<offset>, and the field `r` with its record:
--   "<offset> <stamp> <previous stamp> <end: 0 or 1> <bytes of all earlier bodies> <body as one line of JSON>"

-- Locals, since each use of a global is a lookup in a table.
local call, format, match, tonumber = redis.call, string.format, string.match, tonumber

-- tostring would round these to 14 digits.
local function digits(number)
  return format('%d', number)
end

-- Lua hashes every byte of each text that it is given or makes, so loading a large entry is costly.
local function first_entry(log_key, first_stamp, last_stamp)
  return call('XRANGE', log_key, digits(first_stamp), digits(last_stamp), 'COUNT', 1)[1]
end

local function position_of(entry)
  local stamp, offset = match(entry[1], '^(%d+)-(%d+)$')
  return tonumber(offset), tonumber(stamp)
end

local function record_of(entry)
  return entry[2][1] == 'r' and entry[2][2] or ''
end

local function bytes_before(entry)
  return tonumber(match(record_of(entry), '^%d+ %d+ %d+ [01] (%d+) ')) or 0
end

local function stored_head(head_key)
  local offset, stamp, born, ended, bytes, floor, has_state =
    match(call('GET', head_key) or '', '^(%d+) (%d+) (%d+) ([01]) (%d+) (%d+) ?%d* ?([01]?)')
  return offset and { offset = tonumber(offset), stamp = tonumber(stamp), born = tonumber(born), ended = ended,
    bytes = tonumber(bytes), floor = tonumber(floor), has_state = has_state }
end

-- For a channel without a head. If the log outlived it, the next entry has to follow the last one.
local function new_head(log_key, now)
  local last = call('XREVRANGE', log_key, '+', '-', 'COUNT', 1)[1]
  if not last then
    return { offset = 0, stamp = now, born = now, ended = '0', bytes = 0, floor = 0, has_state = '0' }
  end
  local offset, stamp = position_of(last)
  local ended, body = match(record_of(last), '^%d+ %d+ %d+ ([01]) %d+ (.*)$')
  return { offset = offset, stamp = stamp, born = 0, ended = ended or '0',
    bytes = bytes_before(last) + #(body or ''), floor = 0, has_state = '' }
end

local function head_text(head)
  return format('%d %d %d %s %d %d %d %s', head.offset, head.stamp, head.born, head.ended, head.bytes, head.floor,
    head.kept_until or 0, head.has_state)
end

local function save_head(head_key, head, lifetime_ms)
  call('SET', head_key, head_text(head), 'PX', lifetime_ms)
end

