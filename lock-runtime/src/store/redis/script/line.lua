-- The rules of the line. store/record has the same in Rust, with the reasons.
-- Takes: the times of timing.lua, the entries of entry.lua, and the `lock` of lock.lua.
-- Gives: notify, other_permits, new_waiter, admit, call_in, find_unlisted, blocked, finish and
-- break_streak.

-- Notices go out once the change is saved. With no `detail`, a notice names the entry's serial.
local function notify(lock, entry, kind, detail, is_grant)
  local manager, serial = match(entry.field, '^lr1:(%x+):(%d+)$')
  if not manager then return end
  if is_grant then detail = serial .. detail end
  local notices = lock.notices or {}
  notices[#notices + 1] = 'lock-runtime:' .. manager
  notices[#notices + 1] = kind .. ' ' .. (detail or serial) .. ' ' .. lock.key
  lock.notices = notices
end

local function publish(lock)
  local notices = lock.notices
  for i = 1, notices and #notices or 0, 2 do try('PUBLISH', notices[i], notices[i + 1]) end
end

local function holder_count(lock)
  return #lock.holders + lock.unlisted
end

local function capacity(access)
  return access == 'w' and 1 or access == 'r' and math.huge or tonumber(access) or 1
end

local function other_permits(lock, access)
  if not lock.permits or lock.permits == access or not tonumber(access) then return nil end
  -- The index keeps the number after its last user has left.
  if not lock.is_whole and not (holder_count(lock) > 0 and lock.access == lock.permits) then
    read_whole(lock)
  end
  return lock.permits ~= access and tonumber(lock.permits or '')
end

-- A waiter for the place that `line` asks for, with 0 for the back. A mark may follow the place.
local function new_waiter(lock, field, who, line)
  local place, mark = match(line, '^(%d*)(.*)')
  if place == '' or place == '0' then
    place = micros_text
    if lock.latest and lock.latest >= place then place = format('%.0f', lock.latest + 1) end
  end
  return new_entry(field, WAITER, place, now + life_of_waiter(mark), who, mark)
end

local function make_holder(lock, entry, ttl)
  entry.role, entry.since, entry.expires, entry.mark = HOLDER, micros_text, now + ttl * 1000, ''
  put(lock, entry)
  lock.holders[#lock.holders + 1], lock.access, lock.holders_changed = entry, entry.access, true
  if tonumber(entry.access) then lock.permits = entry.access end
end

-- Lets the front of the line in. With a `ttl`, `asker` gets that lease and no notice; it stands
-- last if it hasn't joined the line. Returns how many fit but must ask for themselves.
local function admit(lock, asker, ttl)
  local called = 0
  while called < CALL_WINDOW do
    local count = holder_count(lock)
    local inside = count > 0 and lock.access or called > 0 and lock.line[1].access
    if inside and count + called >= capacity(inside) then break end
    local in_line = waiter_at(lock, called + 1)
    local waiter = in_line or asker and asker.only_visits and asker.role == WAITER and asker
    if not waiter or inside and waiter.access ~= inside then break end
    local request, lease = nil, waiter == asker and ttl
    if not lease then request, lease = terms_of_hand_over(waiter.field, waiter.mark) end
    if lease then
      if in_line then table.remove(lock.line, called + 1) end
      make_holder(lock, waiter, lease)
      if request then notify(lock, waiter, 'g', ',' .. request .. ',' .. micros_text, true) end
    else
      called = called + 1
    end
  end
  return called
end

local function call_in(lock, from, to)
  for position = from, to do
    local waiter = lock.line[position]
    if waiter.mark == FAR and waiter.expires > now + WAITER_LIFE then
      waiter.expires = now + WAITER_LIFE
      put(lock, waiter)
    end
    notify(lock, waiter, 't')
  end
end

-- A refusal names a holder. If none is listed, this reads the others, and then returns true.
local function find_unlisted(lock)
  return not lock.holders[1] and lock.unlisted > 0 and read_whole(lock)
end

local function is_far(lock, place)
  if not lock.is_whole then return is_far_in_pages(lock.key, lock.size, lock.first, lock.last, place) end
  local far = lock.line[FAR_BACK + 1]
  return far and far.since <= place
end

local function blocked(lock, place)
  find_unlisted(lock)
  local obstacle = lock.holders[1] or waiter_at(lock, 1)
  local soonest = lock.unlisted > 0 and min(lock.soonest, obstacle.expires) or obstacle.expires
  for _, holder in ipairs(lock.holders) do soonest = min(soonest, holder.expires) end
  local far = is_far(lock, place)
  local expires_in = far and not lock.holders[1] and -1 or millis(soonest - now)
  return { 'b', entry_text(obstacle), place + 0, expires_in, far and 1 or 0 }
end

-- When the key must now expire; nil to leave that alone. It lives as long as its last holder.
-- Where there are only keepers, the line must outlast them, or the nearest process would win.
-- But if Redisson waits, the key expires with its keeper, so that Redisson can enter.
local function key_ends(lock)
  local has_unlisted_lease = lock.unlisted > lock.keepers
  local ends, has_lease = max(now + 1, lock.kept), has_unlisted_lease
  for _, holder in ipairs(lock.holders) do
    ends = max(ends, holder.expires)
    if holder.role == HOLDER then has_lease = true end
  end
  if has_lease then
    if not lock.holders_changed then return nil end
    if has_unlisted_lease then ends = max(ends, now + call('PTTL', lock.key) * 1000) end
  elseif waiter_at(lock, 1) and (holder_count(lock) == 0 or not redisson_waits(lock.key)) then
    if not lock.is_whole then return max(ends, now + WAITER_LIFE + 1000) end
    for _, waiter in ipairs(lock.line) do ends = max(ends, waiter.expires) end
  end
  return ends
end

-- Saves the lock, or deletes a key that has no entry left, and sends the notices.
-- `someone_left` wakes Redisson, which sleeps for the TTL that it last saw.
local function finish(lock, someone_left)
  if holder_count(lock) == 0 and not waiter_at(lock, 1) then
    call('DEL', lock.key)
    someone_left = true
  elseif someone_left or next(lock.changes) or lock.is_whole and lock.size > SMALL + 1 then
    save(lock, key_ends(lock))
  end
  publish(lock)
  if someone_left then wake_redisson(redisson_channel(lock.key)) end
end

-- Dissolves the line if a pause for other libraries is due now that `leaver` has released.
-- Returns how long, in ms, the leaver's process must then stay away.
local function break_streak(lock, leaver)
  local first = pauses and holder_count(lock) == 0 and waiter_at(lock, 1)
  if not first then return nil end
  local began = tonumber(read(lock, STREAK) or '')
  if not began or began > now then
    began = now
    write(lock, STREAK, micros_text)
  end
  local length = line_length(lock)
  if first.access == 'w' and leaver.access ~= 'w'
    or length > CROWD and now - began < length * STREAK_PER_WAITER then
    return nil
  end
  local pause = now - min(began, leaver.since + 0) >= COURTEOUS_STREAK and redisson_waits(lock.key)
    and COURTEOUS_PAUSE or now - began >= BLIND_STREAK and BLIND_PAUSE
  if not pause then return nil end

  if not lock.is_whole then read_whole(lock) end
  for position, waiter in ipairs(lock.line) do
    local stagger = math.floor((position - 1) / REJOIN_TOGETHER)
    notify(lock, waiter, 'p', (position == 1 and pause or pause + HEAD_START) / 1000 + stagger)
  end
  lock.line = {}
  return (pause + HEAD_START) / 1000
end

