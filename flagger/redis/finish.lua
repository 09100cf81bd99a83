-- KEYS: the input, then the outputs.
-- ARGV: the group; a byte for each entry, which numbers its output; the entries' ids; their
-- records; then for each entry that carries fields, its number, their count and the fields.
local input, group, outputs = KEYS[1], ARGV[1], ARGV[2]
local count = #outputs

local pending = {}
for _, entry in ipairs(redis.call("XPENDING", input, group, ARGV[3], ARGV[2 + count], 2 * count)) do
  pending[entry[1]] = true
end

local carried, at = {}, 3 + 2 * count
while at <= #ARGV do
  local last = at + 1 + tonumber(ARGV[at + 1])
  carried[tonumber(ARGV[at])] = { unpack(ARGV, at + 2, last) }
  at = last + 1
end

-- A script is not rolled back, so after an error all that was written is still acknowledged.
local done, failure, nothing = {}, nil, {}
for n = 1, count do
  local id, output = ARGV[2 + n], string.byte(outputs, n)
  if pending[id] then
    local added = output == 0 or redis.pcall("XADD", KEYS[1 + output], "*",
      "record", ARGV[2 + count + n], "source", id, unpack(carried[n] or nothing))
    if type(added) == "table" then
      failure = redis.error_reply("ERR cannot add to " .. KEYS[1 + output] .. ": " .. added.err)
      break
    end
    done[#done + 1] = id
  end
end
if #done > 0 then redis.call("XACK", input, group, unpack(done)) end
trim(input)
return failure or #done
