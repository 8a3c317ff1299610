-- Reads a channel's head and some of its events at one instant.
--
-- The mode is 'create' (a head if there is none), 'renew' (the head's lifetime) or 'look' (write nothing).
-- The span is 'head', 'state', 'newest', 'before' (the last N), 'after', or 'count', which is 'after' but may leave
-- the records to the caller.
-- Returns nil for a channel that does not exist, or else:
--   the head: offset, stamp, born, ended, the bytes of the state's members, the stamp of the latest erasure, and bytes
--   the records a line each; for 'state' the members with commas between; for 'before' the start of one record
--   the stamp of the last entry looked at, or 0 if the log has no more
--   how many records the caller is to fetch itself
--   1 if a new empty head was given its lifetime, or else 0
local head_key, log_key, state_key = KEYS[1], KEYS[2], KEYS[3]
local mode, new_head_threshold_ms = ARGV[1], tonumber(ARGV[2])
-- From these indices on, ARGV has the least lifetime of such a head and the one that a renewal gives it.
local NEW_AND_EMPTY, EMPTY, WITH_EVENTS = 3, 5, 7
-- More than the five numbers that begin a record.
local HEADER_BYTES = 80
-- Events of this mean size are left to the caller, if so few of them fill a page that a wrong guess costs little.
local LARGE_EVENT_BYTES, MAX_GUESSED_EVENTS = 32768, 4
-- Smaller events are left to it if a page has this many. A wrong guess can fetch all that follow, hence their limit.
local MIN_GUESSED_SMALL_EVENTS, MAX_GUESSED_BYTES = 16, 1048576
-- A guess that falls short is wasted, so it takes the shortest header and adds a margin for events of uneven sizes.
local MIN_HEADER_BYTES, GUESS_MARGIN = 40, 1.1
local span, from, max_events, max_bytes = ARGV[9], tonumber(ARGV[10]), tonumber(ARGV[11]), tonumber(ARGV[12])

local stored = stored_head(head_key)
local head = stored or new_head(log_key, now_in_microseconds())
if not stored and head.offset == 0 and mode ~= 'create' then
  return nil
end
local state = load_state(state_key, head)

local made_empty_head = 0
if mode ~= 'look' then
  local left_ms = stored and call('PTTL', head_key) or 0
  local kind = head.offset > 0 and WITH_EVENTS or left_ms <= new_head_threshold_ms and NEW_AND_EMPTY or EMPTY
  if left_ms < tonumber(ARGV[kind]) then
    left_ms, made_empty_head = tonumber(ARGV[kind + 1]), kind == NEW_AND_EMPTY and 1 or 0
    if stored then
      call('PEXPIRE', head_key, digits(left_ms))
    else
      save_head(head_key, head, digits(left_ms))
    end
  end
  -- Checked apart from the head, which a version that knows no state renews alone.
  if state and call('PTTL', state_key) < left_ms - 1 then
    call('PEXPIRE', state_key, digits(left_ms))
  end
end

local function answer(text, last_seen, left_out)
  local state_bytes, erased = state and state.bytes or 0, state and state.erased or 0
  return { { head.offset, head.stamp, head.born, tonumber(head.ended), state_bytes, erased, head.bytes },
    text, last_seen, left_out, made_empty_head }
end

if span == 'state' then
  return answer(state and state.summary and table.concat(call('ZRANGE', state_key, 1, -1), ',') or '', 0, 0)
end

-- The oldest entry with this offset or a higher one. Ids are ordered by stamp, and offsets rise with them. Guessing
-- that events came at an even pace needs few probes, and halving in between bounds their number if they did not.
local function entry_at(wanted)
  local low_offset, low_stamp, high_offset, high_stamp = 0, head.born, head.offset, head.stamp
  local found, round = nil, 1
  while low_stamp < high_stamp do
    local even_pace = math.min(1, (wanted - low_offset) / math.max(1, high_offset - low_offset))
    -- The second probe is for the oldest entry, since a trimmed log begins long after its channel was born.
    local share = round % 2 == 1 and even_pace or round == 2 and 0 or 0.5
    local probe = low_stamp + math.max(1, math.floor((high_stamp - low_stamp) * share + 0.5))
    local entry, offset, stamp = first_entry(log_key, probe, high_stamp)
    if entry then
      offset, stamp = position_of(entry)
    end
    if offset == wanted then
      return entry
    elseif entry and offset < wanted then
      low_offset, low_stamp = offset, stamp
    else
      found, high_offset, high_stamp = entry or found, offset and offset - 1 or high_offset, probe - 1
    end
    round = round + 1
  end
  return found
end

if span == 'before' then
  local entry = entry_at(math.max(1, head.offset - from + 1))
  if not entry then
    return answer('', 0, 0)
  end
  return answer(string.sub(record_of(entry), 1, HEADER_BYTES), select(2, position_of(entry)), 0)
end

local after = span == 'newest' and head.stamp - 1 or from
if span == 'count' and after < head.stamp and head.offset > 0 and head.bytes >= head.offset * LARGE_EVENT_BYTES then
  local guess = math.min(max_events, math.ceil(max_bytes * head.offset / head.bytes))
  if guess <= MAX_GUESSED_EVENTS then
    return answer('', 0, guess)
  end
end

local first = span ~= 'head' and after < head.stamp and first_entry(log_key, after + 1, head.stamp)
if not first then
  return answer('', 0, 0)
end

local events_left, bytes_left = head.offset - position_of(first) + 1, head.bytes - bytes_before(first)
if span == 'count' and events_left >= MIN_GUESSED_SMALL_EVENTS and bytes_left <= MAX_GUESSED_BYTES then
  local mean_record_bytes = bytes_left / events_left + MIN_HEADER_BYTES
  local guess = math.min(events_left, max_events, math.ceil(max_bytes * GUESS_MARGIN / mean_record_bytes))
  if guess >= MIN_GUESSED_SMALL_EVENTS then
    return answer('', 0, guess)
  end
end

-- Sizes are unknown until read, so each step asks for what would fit if the rest are like the last.
local records, bytes, entries, step = {}, 0, { first }, 1
while true do
  for _, entry in ipairs(entries) do
    records[#records + 1] = record_of(entry)
    bytes = bytes + #records[#records]
    if #records >= max_events or bytes >= max_bytes then
      return answer(#records == 1 and records[1] or table.concat(records, '\n'), select(2, position_of(entry)), 0)
    end
  end
  after = #entries == step and select(2, position_of(entries[step])) or head.stamp
  if after >= head.stamp then
    return answer(table.concat(records, '\n'), 0, 0)
  end
  step = math.min(64, max_events - #records, math.ceil((max_bytes - bytes) / (#records[#records] + 1)))
  entries = call('XRANGE', log_key, digits(after + 1), '+', 'COUNT', step)
end
