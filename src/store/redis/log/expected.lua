-- Returns a channel's offset, stamp and bytes, and the time. Without a head, it returns nil.
local head = stored_head(KEYS[1])
return head and { head.offset, head.stamp, head.bytes, now_in_microseconds() }
