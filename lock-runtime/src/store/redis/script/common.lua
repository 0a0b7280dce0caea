-- What the shortcuts and the operations both need.
-- Takes: prelude.lua and timing.lua. Gives: every name below.

local STREAK, INDEX, PAGE = 'lr1:chain', 'lr1:index', 'lr1:line:'
local EXPIRED = 'w 0 0 - '
-- The mark of a waiter that is far back.
local FAR = ';F'
-- A hash of up to this many fields is read whole.
local SMALL = 6
-- A page is full at about 16 waiters.
local PAGE_BYTES = 1140

local now, match, max = clock(), string.match, math.max

local function millis(span)
  return math.ceil(span / 1000)
end

local function life_of_waiter(mark)
  return mark == FAR and FAR_WAITER_LIFE or WAITER_LIFE
end

-- Whether a page's worth of waiters is listed before `place`. Some of them may have left.
local function is_far_in_pages(key, size, first, last, place)
  -- The holder, the index and a page are fields too.
  if size <= FAR_BACK + 3 then return false end
  local ahead = PAGE_BYTES
  for number = first, last do
    local items = call('HGET', key, PAGE .. number) or EXPIRED
    local far = match(items, ' (%d+)', #EXPIRED + ahead)
    if far then return far <= place end
    ahead = max(0, ahead - #items + #EXPIRED)
  end
  return false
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

