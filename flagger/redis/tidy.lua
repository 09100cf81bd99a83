-- KEYS: the input, the workers' reports, then the outputs that have a retention.
-- ARGV: the group, this worker, its model, then each of those retentions in milliseconds.
local input, workers, group = KEYS[1], KEYS[2], ARGV[1]
local now, gone_seconds = tonumber(redis.call("TIME")[1]), 600

for _, flat in ipairs(redis.call("XINFO", "CONSUMERS", input, group)) do
  local consumer = by_name(flat)
  if consumer.pending == 0 and consumer.idle > 1000 * gone_seconds then
    redis.call("XGROUP", "DELCONSUMER", input, group, consumer.name)
  end
end
trim(input)

redis.call("HSET", workers, ARGV[2], cjson.encode({ model = ARGV[3], seen = now }))
for name, report in pairs(by_name(redis.call("HGETALL", workers))) do
  if now - cjson.decode(report).seen > gone_seconds then redis.call("HDEL", workers, name) end
end

for n = 3, #KEYS do
  local oldest = math.max(1000 * now - tonumber(ARGV[n + 1]), 0)
  redis.call("XTRIM", KEYS[n], "MINID", string.format("%.0f", oldest))
end
