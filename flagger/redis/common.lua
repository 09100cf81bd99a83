-- Ids have up to 20 digits on each side, which is more than a Lua number holds.
local function sortable(id)
  local time, number = string.match(id, "(%d+)-(%d+)")
  return string.rep("0", 20 - #time) .. time .. string.rep("0", 20 - #number) .. number
end

local function by_name(flat)
  local facts = {}
  for i = 1, #flat, 2 do facts[flat[i]] = flat[i + 1] end
  return facts
end

-- Drops the entries that every group, ours or not, has read and acknowledged.
local function trim(input)
  local oldest
  for _, flat in ipairs(redis.call("XINFO", "GROUPS", input)) do
    local group = by_name(flat)
    local needed = redis.call("XPENDING", input, group.name, "-", "+", 1)[1]
      or redis.call("XRANGE", input, "(" .. group["last-delivered-id"], "+", "COUNT", 1)[1]
    if needed and (not oldest or sortable(needed[1]) < sortable(oldest)) then oldest = needed[1] end
  end
  if oldest then
    redis.call("XTRIM", input, "MINID", oldest)
  else
    redis.call("XTRIM", input, "MAXLEN", 0)
  end
end

-- A full server lets a script go on once it has written. Only moving entries on can relieve it.
redis.call("XACK", KEYS[1], ARGV[1], "0-0")
