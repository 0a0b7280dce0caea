-- The files of this folder are one script; wire.rs joins them. It has no shebang, which would
-- make a full server refuse releases.
-- Gives, to all the others: call, try, format, cluster, pauses, clock, micros, micros_text,
-- redisson_channel and wake_redisson.

local call, try, format = redis.call, redis.pcall, string.format
local cluster, pauses = ARGV[1] == 'c' or ARGV[1] == 'cp', ARGV[1] == 'p' or ARGV[1] == 'cp'

-- Microseconds, read once. Numbers become text through `format`, as `..` keeps only 14 digits.
local micros, micros_text
local function clock()
  if not micros then
    local time = call('TIME')
    micros = time[1] * 1000000 + time[2]
    micros_text = time[1] .. string.sub('00000', #time[2]) .. time[2]
  end
  return micros
end

local function redisson_channel(key)
  if string.find(key, '{', 1, true) then return 'redisson_lock__channel:' .. key end
  return 'redisson_lock__channel:{' .. key .. '}'
end

-- Notices are hints, and an ACL may forbid them, so their errors are ignored.
local function wake_redisson(channel)
  if not cluster or type(try('SPUBLISH', channel, '0')) == 'table' then
    try('PUBLISH', channel, '0')
  end
end

