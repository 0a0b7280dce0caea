-- Runs the requests, and returns one reply for each.
-- Takes: prelude.lua, and define_shortcuts and define_operations, which wire.rs makes of the other
-- files. Defining the operations takes longer than taking or freeing a lock that no one else wants,
-- so those two cases are done right here.
--
-- KEYS has one key for each request. ARGV[1] has 'c' on Cluster, and 'p' to pause for other libraries.
-- Then come runs of like requests: the operation, the length of the run, three arguments, and each
-- request's field.
--   a  acquire               ttl in ms       who           '' or the place in line
--   n  renew                 ttl in ms       who           the token
--   r  release               min_hold in ms  linger in ms  '1' to keep the rest of the lease
--   s  store a result        its time in ms  who           the token, a space and the result
--   k  detach                its time in ms  who           the token, a space and the voucher's field
--   u  resume                ttl in ms       unused        the voucher's field
--   b  give a resume back, x revoke a detach: only the third is used, for the voucher's field
--   d  release a brief hold, i inspect, f release by force: their arguments are unused

local keys, arguments, replies, shortcuts, operations = KEYS, ARGV, {}, nil, nil

local function failure(error)
  return { 'e', type(error) == 'table' and error.err or tostring(error) }
end

-- One bad key fails only its own request.
local function operate(name, ...)
  local ok, reply = true, nil
  if name == 'a' or name == 'd' then
    shortcuts = shortcuts or define_shortcuts()
    ok, reply = pcall(shortcuts[name], ...)
  end
  if ok and not reply then
    operations = operations or define_operations()
    ok, reply = pcall(operations[name], ...)
  end
  return ok and reply or failure(reply)
end

-- A call with no keys is a test of the server.
if not keys[1] then clock() end

local first, at = 1, 2
while keys[first] do
  local name, count, time, who, more = unpack(arguments, at, at + 4)
  local last, to_field = first + count - 1, at + 5 - first

  if name == 'a' then
    local existing, value, seen = try('EXISTS', unpack(keys, first, last)), nil, {}
    for i = first, last do
      local key, field = keys[i], arguments[i + to_field]
      if seen[key] or existing == last - first + 1 or existing ~= 0 and try('EXISTS', key) ~= 0 then
        replies[i] = operate(name, key, field, time, who, more)
      else
        value = value or clock() and 'h ' .. micros_text .. ' ' .. time .. ' ' .. who
        local reply = try('HSET', key, field, value)
        if reply == 1 then reply = try('PEXPIRE', key, time) end
        replies[i], seen[key] = reply == 1 and micros or failure(reply), true
      end
    end

  elseif name == 'd' then
    -- Brief exclusive holds. HDEL both checks the owner and deletes the key of a lone entry.
    for i = first, last do replies[i] = try('HDEL', keys[i], arguments[i + to_field]) end
    local existing = try('EXISTS', unpack(keys, first, last))
    for i = first, last do
      local key, found = keys[i], replies[i]
      if found ~= 1 and found ~= 0 then
        replies[i] = string.find(found.err, 'WRONGTYPE', 1, true) and 0 or failure(found)
      elseif existing ~= 0 and (first == last and existing or try('EXISTS', key)) == 1 then
        replies[i] = operate(name, key, arguments[i + to_field], found)
      elseif found == 1 then
        wake_redisson(redisson_channel(key))
      end
    end

  else
    for i = first, last do
      replies[i] = operate(name, keys[i], arguments[i + to_field], time, who, more)
    end
  end
  first, at = last + 1, at + 5 + count
end
return replies
