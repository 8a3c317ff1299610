-- Works out all that a large append has to write, from the sizes of its events, and changes no key.
--
-- KEYS       the channel's head, log and state, and the events' idempotency keys
-- ARGV[1..4] the limit in bytes, the retention, the log's lifetime, and whether the last event ends the channel, as 0 or 1
-- ARGV[5..6] the channel's topic, and a message that its followers ignore
-- ARGV[7..]  the size of each event's body
-- Returns the new head, the stamp of the oldest entry to keep, the number of followers, and for each event its offset, its
-- stamp and its record's header. Returns nil for a case that needs `append.lua`.
local head_key, log_key, state_key = KEYS[1], KEYS[2], KEYS[3]
local retain_bytes, retention_ms, log_ttl_ms, ends = tonumber(ARGV[1]), ARGV[2], ARGV[3], ARGV[4]
local topic, ignored_message = ARGV[5], ARGV[6]
local FIRST_SIZE = 7

local now = now_in_microseconds()
local head = stored_head(head_key) or new_head(log_key, now)
-- A transaction goes on after a command has failed, so a damaged log has to be found here.
local is_log_ahead = call('XRANGE', log_key, digits(head.stamp + 1), '+', 'COUNT', 1)[1]
if is_log_ahead or head.ended == '1' or load_state(state_key, head) then
  return nil
end
for index = 4, #KEYS do
  if call('GET', KEYS[index]) then
    return nil
  end
end

local surplus = head.bytes - retain_bytes
for index = FIRST_SIZE, #ARGV do
  surplus = surplus + ARGV[index]
end
local oldest_kept = 0
if head.floor < surplus and surplus < head.bytes then
  local stamp, floor = first_entry_past(log_key, surplus, head.stamp)
  oldest_kept, head.floor = stamp or 0, floor or head.floor
end

local events = {}
for index = FIRST_SIZE, #ARGV do
  local before = head.bytes
  local header = next_record(head, now, index == #ARGV and ends or '0', '', tonumber(ARGV[index]))
  if head.floor < surplus then
    oldest_kept, head.floor = head.stamp, before
  end
  events[#events + 1] = { head.offset, head.stamp, header }
end
head.has_state, head.kept_until = '0', math.floor(now / 1000) + log_ttl_ms
return { head_text(head), math.max(oldest_kept, now - retention_ms * 1000), call(PUBLISH, topic, ignored_message), events }
