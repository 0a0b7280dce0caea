-- The operations on a key that exists. main.lua says what their arguments are.

-- A waiter that has not asked for this long is dead. Waiters ask every 500 ms.
local WAITER_LIFE = 1200000

-- Other libraries get in only when the key vanishes, which a chain of hand-overs prevents. So a
-- chain is broken at this age (microseconds), and our processes stay away for this pause (ms):
-- soon and for long if Redisson is seen to wait, else seldom and briefly.
-- We win the key back from Redisson only a few times a second, so a shorter chain starves us;
-- its turns take several times as long as ours, so a shorter pause starves it.
local COURTEOUS_CHAIN, COURTEOUS_PAUSE = 150000, 100
local BLIND_CHAIN, BLIND_PAUSE = 2000000, 5
-- The others come back this much later than the first in line, so that it keeps its turn.
local HEAD_START = 2

local function redisson_waits(key)
  local counts = try('PUBSUB', cluster and 'SHARDNUMSUB' or 'NUMSUB', redisson_channel(key))
  return (counts[2] or 0) > 0
end

local function notify(lock, entry, kind, number)
  local manager, serial = match(entry.field, '^lr1:(%x+):(%d+)$')
  if not manager then return end
  try('PUBLISH', 'lock-runtime:' .. manager,
    kind .. ' ' .. (number or serial) .. ' ' .. lock.key)
end

-- The set of waiters that may enter now: the front of the line, as far as it fits.
local function admitted(holders, waiters)
  local access, count, fits = holders[1] and holders[1].access, #holders, {}
  for _, waiter in ipairs(waiters) do
    local room = access == 'r' or count < (tonumber(access) or 1)
    if access and not (room and waiter.access == access) then break end
    access, count, fits[waiter] = waiter.access, count + 1, true
  end
  return fits
end

local function call_in(lock, waiters, except)
  for waiter in pairs(waiters) do
    if waiter ~= except then notify(lock, waiter, 't') end
  end
end

-- The line must outlast a `min_hold`, or the nearest process would win each time one ends.
-- Where Redisson waits, that is its only chance, so the key is left to expire.
local function keeps_line(lock, holders)
  for _, holder in ipairs(holders) do
    if holder.role == HOLDER then return false end
  end
  return not holders[1] or not redisson_waits(lock.key)
end

local function blocked(holders, waiters, waiter)
  local obstacles = holders[1] and holders or { waiters[1] }
  local soonest = math.huge
  for _, entry in ipairs(obstacles) do soonest = math.min(soonest, entry.expires) end
  return { 'b', entry_text(obstacles[1]), waiter.since, millis(soonest - now) }
end

local function new_waiter(field, place, who)
  return new_entry(field, WAITER, place > 0 and place or now, now + WAITER_LIFE, who)
end

-- Reads no other entry, so that a renewal costs the same however many wait.
local function extend(key, holder, ttl, who)
  holder.expires, holder.who = math.max(holder.expires, now + ttl * 1000), who
  local key_ttl = millis(holder.expires - now)
  if holder.access ~= 'w' then key_ttl = math.max(key_ttl, call('PTTL', key)) end
  call('PEXPIRE', key, format('%.0f', key_ttl))
  call('HSET', key, holder.field, entry_text(holder))
end

local function other_permits(lock, access)
  if not tonumber(access) then return nil end
  for _, entry in pairs(lock.entries) do
    if entry.access ~= access and tonumber(entry.access) then return tonumber(entry.access) end
  end
end

-- `line` is a place in line to take if the lock is busy: '0' for the back, '' for none.
local function acquire(key, field, ttl, who, line)
  local hash = from_hash(try('HGETALL', key))
  local lock = parse_lock(key, hash)
  local waiter = new_waiter(field, tonumber(line) or 0, who)
  if not lock then return { 'b', foreign_text(hash), waiter.since, call('PTTL', key) } end

  local known = lock.entries[field]
  if known and known.role == HOLDER then
    -- Sent twice. It writes, so that a WAIT behind it counts.
    extend(key, known, ttl, who)
    return known.since
  elseif known and known.role == KEEPER then
    return blocked({ known }, {}, waiter)
  elseif known then
    waiter.since = known.since
  end
  local permits = other_permits(lock, waiter.access)
  if permits then return { 'n', permits } end

  local someone_died = next(lock.removed)
  put(lock, waiter)
  local holders, waiters = lineup(lock)
  local fits = admitted(holders, waiters)
  if fits[waiter] then
    holders[#holders + 1] = new_entry(field, HOLDER, now, now + ttl * 1000, who)
    put(lock, holders[#holders])
    save(lock, holders)
  elseif line ~= '' then
    save(lock, keeps_line(lock, holders) and lock.entries)
  end
  if someone_died then call_in(lock, fits, waiter) end
  return fits[waiter] and now or blocked(holders, waiters, waiter)
end

local function renew(key, field, ttl, who, token)
  local value = from_hash(try('HGET', key, field))
  local holder = value and parse_entry(field, value)
  if not holder or holder.role ~= HOLDER or holder.since ~= tonumber(token)
    or holder.expires <= now then
    return 0
  end
  extend(key, holder, ttl, who)
  return 1
end

-- How long our processes must stay away, if the chain of hand-overs is to be broken now.
local function pause_due(lock, leaver, first)
  -- Newcomers would share the key again during each pause, and starve the writer.
  if first.access == 'w' and leaver.access ~= 'w' then return false end
  local began = lock.chain_began or now
  if now - math.min(began, leaver.since) >= COURTEOUS_CHAIN and redisson_waits(lock.key) then
    return COURTEOUS_PAUSE
  end
  return now - began >= BLIND_CHAIN and BLIND_PAUSE
end

-- Saves a lock that someone has left, and wakes whoever may enter. `leaver` is the holder that
-- released it, if one did. Returns what `successor` is to do, unless it may simply ask.
local function hand_over(lock, holders_changed, leaver, successor)
  local holders, waiters = lineup(lock)
  if not holders[1] and not waiters[1] then return free(lock.key) end

  if leaver and not holders[1] then
    local pause = pause_due(lock, leaver, waiters[1])
    if pause then
      free(lock.key)
      for place, waiter in ipairs(waiters) do
        if waiter ~= successor then
          notify(lock, waiter, 'p', place == 1 and pause or pause + HEAD_START)
        end
      end
      return { 'p', waiters[1] == successor and pause or pause + HEAD_START }
    end
    if not lock.chain_began then lock.written[CHAIN_FIELD] = format('%.0f', now) end
  end

  save(lock, waiters[1] and keeps_line(lock, holders) and lock.entries or holders_changed and holders)
  local fits = admitted(holders, waiters)
  call_in(lock, fits, successor)
  -- Redisson sleeps for the TTL that it last saw, and the key may now expire sooner.
  if holders_changed then wake_redisson(lock.key) end
  -- Waiters have seen the lease, and a short `min_hold` ends before they ask again.
  local keeper = leaver and lock.entries[leaver.field]
  if keeper and waiters[1] and keeper.expires < now + WAITER_LIFE then
    notify(lock, waiters[1], 'p', millis(keeper.expires - now) + 1)
  end
  if successor and not fits[successor] then return blocked(holders, waiters, successor) end
end

-- `line` is '' or the place and field of a successor, whom `who` describes.
local function release(key, field, min_hold, who, line, hash)
  hash = from_hash(hash)
  if not hash or not hash[1] then return 0 end
  local lock = parse_lock(key, hash)
  if not lock then return 0 end

  local entry = lock.entries[field]
  local leaver = entry and entry.role == HOLDER and entry
  if leaver and leaver.since + min_hold * 1000 > now then
    put(lock, new_entry(field, KEEPER, leaver.since, leaver.since + min_hold * 1000, who_is(leaver)))
  elseif entry and entry.role ~= KEEPER then
    remove(lock, entry)
  end

  local place, next_field = match(line, '^(%d+) (.+)$')
  local successor = place and not lock.entries[next_field]
    and new_waiter(next_field, tonumber(place), who)
  if successor and other_permits(lock, successor.access) then successor = nil end
  if successor then put(lock, successor) end

  local found = entry and 1 or 0
  local advice = hand_over(lock, leaver, leaver, successor)
  return advice and { 'r', found, advice } or found
end

-- Reads a hash only if it is ours, as data may be large enough to stall the server.
-- Of any other with one field, which may be Redisson's lock, it gives that field and no value.
local function read_cautiously(key)
  local field = from_hash(try('HRANDFIELD', key))
  if not field then return nil end
  if is_ours(field) then return call('HGETALL', key) end
  return call('HLEN', key) == 1 and { field, '' } or nil
end

local function inspect(key)
  local ttl = call('PTTL', key)
  if ttl == -2 then return 0 end
  local hash = read_cautiously(key)
  local lock = parse_lock(key, hash)
  if not lock then return { 'i', ttl, { foreign_text(hash) }, {} } end
  local holders, waiters = lineup(lock)
  for i, entry in ipairs(holders) do holders[i] = entry_text(entry) end
  for i, entry in ipairs(waiters) do waiters[i] = entry_text(entry) end
  return { 'i', ttl, holders, waiters }
end

local function force_release(key)
  if call('EXISTS', key) == 0 then return 0 end
  local lock = parse_lock(key, read_cautiously(key))
  if not lock then return -1 end
  local holders = lineup(lock)
  if not holders[1] then return 0 end
  for _, holder in ipairs(holders) do
    remove(lock, holder)
    notify(lock, holder, 'c')
  end
  hand_over(lock, true)
  return 1
end

return { a = acquire, n = renew, r = release, i = inspect, f = force_release }
