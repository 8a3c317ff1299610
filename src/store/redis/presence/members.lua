-- A channel's members. The keys are those of update.lua.
-- ARGV: the channel as JSON, the most details to give, and the version that the caller knows, if any.
-- Returns the channel's version and the latest stamp. Unless they are left out, its members follow, and the details
-- of the first ones.
local members_key, details_key, versions_key, channel = KEYS[5], KEYS[6], KEYS[8], ARGV[1]
local max_details, known = tonumber(ARGV[2]), ARGV[3]

local versions = redis.call('HMGET', versions_key, '', channel, 'began')
local version = versions[2] or '0'
local version_and_stamp = { version, versions[1] or '0' }

-- Redis has lost its data since the caller read its list. The nodes get a grace period to add their memberships again,
-- or all their users would seem to leave and come back.
local function is_refilling(known_version)
  local began, whole_at = string.match(versions[3] or '', '^(%d+) (%d+)$')
  return not began or (known_version < tonumber(began) and now_in_microseconds() < tonumber(whole_at))
end

if version == known or (known and known ~= '0' and is_refilling(tonumber(known))) then
  return { version_and_stamp }
end

local members = redis.call('ZRANGE', members_key, '[' .. channel .. '\n', '(' .. channel .. '\v', 'BYLEX')
local details = #members > 0 and redis.call('HMGET', details_key, unpack(members, 1, math.min(max_details, #members)))
return { version_and_stamp, members, details or {} }
