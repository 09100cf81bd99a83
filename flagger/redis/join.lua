-- KEYS: the input. ARGV: the group.
-- From 0, so that what was added before the first worker started is read too.
local made = redis.pcall("XGROUP", "CREATE", KEYS[1], ARGV[1], 0, "MKSTREAM")
if made.err and not string.find(made.err, "BUSYGROUP") then return made end
