-- What the shortcuts and the operations both need.
-- Takes: prelude.lua. Gives: every name below.

local STREAK, INDEX, PAGE = 'lr1:chain', 'lr1:index', 'lr1:line:'
local EXPIRED = 'w 0 0 - '
-- A hash of up to this many fields is read whole.
local SMALL = 6
-- A page is full at about 16 waiters.
local PAGE_BYTES = 1140

local now, match, max = clock(), string.match, math.max

local function millis(span)
  return math.ceil(span / 1000)
end

-- The request and the lease that a waiter's mark names, if the lock may be handed to it. A process
-- that is killed leaves its channel at once, and must not get a whole lease.
local function terms_of_hand_over(field, mark)
  local request, lease = match(mark, '^;(%d+);(%d+)$')
  local manager = request and match(field, '^lr1:(%x+):%d+$')
  if manager and (try('PUBSUB', 'NUMSUB', 'lock-runtime:' .. manager)[2] or 0) > 0 then
    return request, lease
  end
end

local function redisson_waits(key)
  local channel = redisson_channel(key)
  -- On a cluster Redisson uses either kind of channel, by its version and the server's.
  return (try('PUBSUB', 'NUMSUB', channel)[2] or 0) > 0
    or cluster and (try('PUBSUB', 'SHARDNUMSUB', channel)[2] or 0) > 0
end

