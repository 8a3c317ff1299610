-- For each of several channels: appends its events, changes its state, trims its log, moves its head and tells
-- its followers.
--
-- KEYS       for each channel: its head, log and state; for events from the ingest queue its mark and its refusals;
--            and the idempotency keys
-- ARGV[1..9] what the channels share; the last is the time until which queued events may be stored, or else 0
-- ARGV[10..] for each channel its topic, its number of keys and of events, and then for each event: the index
--            of its idempotency key in KEYS or 0, its queue entry or '', end as 0 or 1, its body, and
--            its change to the state as `"key":`, a line feed and the data, or ''.
-- Returns a text for each channel: "<outcome> <offset> <stamp>" for each event, a line each, or an error.
local KEYS, ARGV = KEYS, ARGV
local retain_events, retain_bytes, retention_ms, head_ttl_ms = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3], ARGV[4]
local log_ttl_ms, key_ttl_ms, only_if_idle_ms = ARGV[5], ARGV[6], tonumber(ARGV[7])
local max_state_bytes, valid_until = tonumber(ARGV[8]), tonumber(ARGV[9])
local STORED, DUPLICATE, REFUSED, STATE_FULL = '0 ', '1 ', '2 0 0', '3 0 0'
-- How long an outage may delay the dead letter of a refused entry.
local REFUSALS_TTL_MS = 48 * 3600 * 1000

-- A script that stops halfway is not undone, so an ACL that would stop it is found before the first write.
for _, write in ipairs({
  { 'XADD', KEYS[2], '*', 'r', '' }, { 'SET', KEYS[1], '' }, { 'XTRIM', KEYS[2], 'MAXLEN', '0' },
  { 'XRANGE', KEYS[2], '-', '+' }, { 'PEXPIRE', KEYS[2], '0' }, { PUBLISH, ARGV[10], '' },
}) do
  if redis.acl_check_cmd and not redis.acl_check_cmd(unpack(write)) then
    return redis.error_reply('NOPERM the user may not run ' .. write[1])
  end
end

local now = now_in_microseconds()
local oldest_kept = now - retention_ms * 1000
if valid_until > 0 and now > valid_until then
  return redis.error_reply('LATE the lease on the ingest queue ended before its entries were stored')
end

local function trim(log_key, head)
  if head.offset > retain_events then
    call('XTRIM', log_key, 'MAXLEN', ARGV[1])
  end
  if head.born < oldest_kept then
    call('XTRIM', log_key, 'MINID', digits(oldest_kept))
  end
  -- Thanks to `floor`, the log is only read when it may be too big.
  if head.bytes - head.floor > retain_bytes then
    local stamp, floor = first_entry_past(log_key, head.bytes - retain_bytes, head.stamp)
    head.floor = floor
    call('XTRIM', log_key, 'MINID', digits(stamp))
  end
end

-- A key of the wrong type counts as missing. An error halfway through a channel would leave its head behind its log.
local function text_at(key)
  local value = redis.pcall('GET', key)
  return type(value) == 'string' and value or ''
end

-- Returns the member to remove, the member to add, and the state's size after that.
local function plan_change(state_key, state, change)
  local split = string.find(change, '\n', 1, true)
  local prefix, data = string.sub(change, 1, split - 1), string.sub(change, split + 1)
  local old = state and state.summary
    and call('ZRANGE', state_key, '[' .. prefix, '(' .. string.sub(prefix, 1, -2) .. ';', 'BYLEX')[1]
  local new = data ~= 'null' and prefix .. data
  return old, new, (state and state.bytes or 0) - (old and #old + 1 or 0) + (new and #new + 1 or 0)
end

local function append(first_key, topic, first_event, last_event)
  local head_key, log_key, state_key = KEYS[first_key], KEYS[first_key + 1], KEYS[first_key + 2]
  local mark_key, refusals_key = KEYS[first_key + 3], KEYS[first_key + 4]
  -- The mark is the latest queue entry that the channel has stored, or refused for the size of its state. It expires
  -- only once that entry has been acknowledged, and by then no node may store the entry any more.
  local old_mark = valid_until > 0 and text_at(mark_key) or ''
  local head = stored_head(head_key) or new_head(log_key, now)
  local state = load_state(state_key, head)
  local busy = only_if_idle_ms > 0 and (head.offset == 0 or now < head.stamp + only_if_idle_ms * 1000)

  local old_bytes, mark, outcomes, records, refusals, state_changed = head.bytes, old_mark, {}, {}, '', false
  for index = first_event, last_event, 5 do
    local key, entry, ends, body = KEYS[tonumber(ARGV[index])], ARGV[index + 1], ARGV[index + 2], ARGV[index + 3]
    local change = ARGV[index + 4]
    local first_position = key and match(text_at(key), '^%d+ %d+$')
    local outcome = REFUSED
    if first_position then
      -- WAIT covers only what this connection wrote, so a retry has to write as well.
      call('SET', key, first_position, 'KEEPTTL')
      outcome = DUPLICATE .. first_position
    elseif entry ~= '' and entry <= mark then
      -- A refused entry has to be refused again, or it would be acknowledged with no dead letter.
      local was_refused = change ~= '' and string.find(text_at(refusals_key), entry, 1, true)
      outcome = was_refused and STATE_FULL or DUPLICATE .. format('%d %d', head.offset, head.stamp)
    elseif head.ended == '0' and not busy then
      local old, new, state_bytes
      if change ~= '' then
        old, new, state_bytes = plan_change(state_key, state, change)
      end
      mark = entry
      if new and #new > #(old or '') and state_bytes + 1 > max_state_bytes then
        outcome = STATE_FULL
      else
        local record, offset, stamp = next_record(head, now, ends, body, #body)
        call('XADD', log_key, stamp .. '-' .. offset, 'r', record)
        if key then
          call('SET', key, offset .. ' ' .. stamp, 'PX', key_ttl_ms)
        end
        if old then
          call('ZREM', state_key, old)
        end
        if new then
          state = state or { bytes = 0, erased = 0 }
          if not state.summary then
            save_summary(state_key, head, state)
          end
          call('ZADD', state_key, 0, new)
        end
        if old or new then
          state.bytes, state_changed = state_bytes, true
        end
        records[#records + 1] = record
        outcome = STORED .. offset .. ' ' .. stamp
      end
    end
    if outcome == STATE_FULL and entry ~= '' then
      refusals = refusals .. entry .. ' '
    end
    outcomes[#outcomes + 1] = outcome
  end

  if mark ~= old_mark then
    call('SET', mark_key, mark)
    -- A batch starts at the oldest entry that is not acknowledged, so no earlier refusal matters any more.
    if refusals ~= '' then
      call('SET', refusals_key, refusals, 'PX', REFUSALS_TTL_MS)
    end
  elseif mark ~= '' then
    -- A redelivery writes as well, for the sake of WAIT.
    call('SET', mark_key, mark, 'KEEPTTL')
  end
  if #records > 0 then
    trim(log_key, head)
    head.has_state, head.kept_until = state and '1' or '0', math.floor(now / 1000) + log_ttl_ms
    save_head(head_key, head, head_ttl_ms)
    call('PEXPIRE', log_key, log_ttl_ms)
    if state then
      if state_changed or not state.summary then
        save_summary(state_key, head, state)
      end
      call('PEXPIRE', state_key, head_ttl_ms)
    end
    -- Joining large records would cost more than a message for each.
    for _, message in ipairs(head.bytes - old_bytes > 65536 and records or { table.concat(records, '\n') }) do
      call(PUBLISH, topic, message)
    end
  end
  return table.concat(outcomes, '\n')
end

local answers, first_key, first_arg = {}, 1, 10
while first_arg < #ARGV do
  local last_arg = first_arg + 2 + 5 * tonumber(ARGV[first_arg + 2])
  -- A damaged key fails its own channel, and not those that happen to share the call.
  local _, answer = pcall(append, first_key, ARGV[first_arg], first_arg + 3, last_arg)
  answers[#answers + 1] = type(answer) == 'table' and answer.err or answer
  first_key, first_arg = first_key + tonumber(ARGV[first_arg + 1]), last_arg + 1
end
return answers
