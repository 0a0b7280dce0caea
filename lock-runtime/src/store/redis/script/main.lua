-- ARGV[1] is '1' on Cluster; then each of KEYS has five arguments: the operation, the owner's
-- field, a time in ms, who asks, and one more that the operation names.
-- A lock that no one else wants is taken and freed right here, since just defining the other
-- operations takes longer than that.

local operations, won_now

local function run(key, operation, field, time, who, more)
  local hash
  if operation == 'a' and call('EXISTS', key) == 0 then
    won_now = won_now or format('h %.0f ', clock())
    call('HSET', key, field, won_now .. time .. ' ' .. who)
    call('PEXPIRE', key, time)
    return micros
  elseif operation == 'r' then
    hash = try('HGETALL', key)
    if hash[1] == field and not hash[3] and time == '0' and more == ''
      and string.sub(hash[2], 1, 1) == 'h' then
      free(key)
      return 1
    end
  end
  operations = operations or define_operations()
  return operations[operation](key, field, time, who, more, hash)
end

-- A call with no keys is a test of the server.
if not KEYS[1] then clock() end

local replies, arguments = {}, ARGV
for i, key in ipairs(KEYS) do
  local at = i * 5 - 3
  -- One bad key fails only its own request.
  local ok, reply = pcall(run, key, unpack(arguments, at, at + 4))
  replies[i] = ok and reply or { 'e', type(reply) == 'table' and reply.err or tostring(reply) }
end
return replies
