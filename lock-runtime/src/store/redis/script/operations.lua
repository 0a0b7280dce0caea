-- The operations on a key that exists. main.lua says what their arguments are.
-- Takes: entry.lua, lock.lua, line.lua and legacy.lua. Gives: a table of the operations by their letters.

-- Names a foreign holder, if it is Redisson. Other values may be secrets and stay unread.
local function foreign_text(key, field)
  local owner = field and match(field, '^%x+%-%x+%-%x+%-%x+%-%x+:%d+$')
  return 'x ' .. (owner and call('HLEN', key) == 1 and owner or '')
end

-- Reads no other entry, so that a renewal costs the same however many wait.
local function extend(key, holder, ttl, who)
  holder = new_entry(holder.field, HOLDER, holder.since, max(holder.expires, now + ttl * 1000), who,
    holder.mark)
  local key_ttl = millis(holder.expires - now)
  if holder.access ~= 'w' then key_ttl = max(key_ttl, call('PTTL', key)) end
  call('PEXPIRE', key, key_ttl)
  call('HSET', key, holder.field, entry_text(holder))
end

-- `line` is '' to take no place if the lock is busy, or else as for `new_waiter`.
local function acquire(key, field, ttl, who, line)
  local lock, foreign_field = load(key)
  if not lock then
    local place = new_waiter({}, field, who, line).since + 0
    local keeper, result = read_finished(key, foreign_field)
    return { 'b', keeper or foreign_text(key, foreign_field), place, call('PTTL', key), 0, result }
  end

  local known = get(lock, field)
  if known and known.role == HOLDER then
    -- Sent twice, or handed over. It writes, so that WAIT can confirm that replicas have it.
    extend(key, known, ttl, who)
    return known.since + 0
  end
  local waiter = new_waiter(lock, field, who, line)
  local refusal = known and known.role == KEEPER and blocked(lock, micros_text)
  local permits = not refusal and other_permits(lock, waiter.access)
  if refusal or permits then
    finish(lock)
    return refusal or { 'n', permits }
  end

  if known then
    if line ~= '' then
      known.expires, known.mark = waiter.expires, waiter.mark
      put(lock, known)
    end
    waiter = known
  elseif line ~= '' then
    add_waiter(lock, waiter)
  else
    waiter.only_visits = true
  end
  local called = admit(lock, waiter, ttl)
  -- The holders in its way may turn out to have expired.
  if waiter.role ~= HOLDER and find_unlisted(lock) then called = admit(lock, waiter, ttl) end
  local has_won = waiter.role == HOLDER
  if lock.someone_died then
    call_in(lock, 1, called)
  elseif has_won and called == CALL_WINDOW then
    call_in(lock, called, called)
  end
  local reply = has_won and now or blocked(lock, waiter.since)
  finish(lock)
  return reply
end

local function renew(key, field, ttl, who, token)
  local value = from_hash(try('HGET', key, field))
  local holder = value and parse_entry(field, value)
  if not holder or holder.role ~= HOLDER or holder.since ~= token or holder.expires <= now then
    return 0
  end
  extend(key, holder, ttl, who)
  return 1
end

-- Lets waiters in after an entry has left, saves the lock, and returns the release's reply.
-- `leaver` is the hold that ended, if one did.
local function after_leaving(lock, leaver, found)
  local pause = leaver and break_streak(lock, leaver)
  if pause then
    finish(lock)
    return { 'p', pause }
  end
  call_in(lock, 1, admit(lock))
  local keeper = leaver and lock.entries[leaver.field]
  local first = keeper and waiter_at(lock, 1)
  if first and keeper.expires < max(now + WAITER_LIFE, first.expires) then
    notify(lock, first, 'p', millis(keeper.expires - now) + 1)
  end
  finish(lock, leaver)
  return found
end

local function release(key, field, min_hold, linger, keeps_lease)
  local lock = load(key)
  if not lock or lock.size == 0 then return 0 end

  local entry = get(lock, field)
  local leaver = entry and entry.role == HOLDER and entry
  if leaver then
    lock.holders_changed = true
    if not strike(lock.holders, leaver) then lock.unlisted = lock.unlisted - 1 end
    local lingers_until = now + linger * 1000
    -- After the clock has stepped back, `since` lies in the future.
    local kept_until = max(min(leaver.since + 0, now) + min_hold * 1000, lingers_until)
    if keeps_lease == '1' then kept_until = max(kept_until, leaver.expires) end
    if kept_until > now then
      leaver.role, leaver.expires = KEEPER, kept_until
      leaver.mark = kept_until == lingers_until and LINGERS or ''
      lock.holders[#lock.holders + 1] = leaver
      put(lock, leaver)
    else
      remove(lock, leaver)
    end
  elseif entry and entry.role == WAITER then
    remove(lock, entry)
  end
  -- The lists of a lock that was read whole still have the entry that has just left.
  if entry and lock.is_whole then line_up(lock) end
  return after_leaving(lock, leaver, entry and 1 or 0)
end

local function give_back(key, field, _, _, voucher)
  return return_voucher(key, field, voucher) and 1 or release(key, field, 0, 0)
end

local function revoke(key, field, _, _, voucher)
  local lock = load(key)
  local keeper = lock and get(lock, voucher)
  if not keeper then return release(key, field, 0, 0) end
  remove(lock, keeper)
  lock.holders, lock.holders_changed = {}, true
  return after_leaving(lock, keeper, 1)
end

-- The rest of the release of a brief, exclusive hold, whose entry main.lua has removed if it `found` it.
local function after_brief(key, field, found)
  local lock = load(key, found == 1 and field)
  if not lock then return found end
  lock.holders_changed = found == 1
  return after_leaving(lock, found == 1 and { field = field, access = 'w', since = now }, found)
end

local function inspect(key)
  local ttl = call('PTTL', key)
  if ttl == -2 then return 0 end
  local lock, foreign_field = load_whole(key)
  if not lock then
    return { 'i', ttl, { read_finished(key, foreign_field) or foreign_text(key, foreign_field) }, {} }
  end
  local holders, waiters = lock.holders, lock.line
  if not holders[1] and not waiters[1] then return 0 end
  for i, entry in ipairs(holders) do holders[i] = entry_text(entry) end
  for i, entry in ipairs(waiters) do waiters[i] = entry_text(entry) end
  return { 'i', ttl, holders, waiters }
end

local function force_release(key)
  local lock, foreign_field = load_whole(key)
  if not lock then
    if not read_finished(key, foreign_field) then return -1 end
    call('DEL', key)
    wake_redisson(redisson_channel(key))
    return 1
  end
  if not lock.holders[1] then return 0 end
  for _, holder in ipairs(lock.holders) do
    remove(lock, holder)
    notify(lock, holder, 'c')
  end
  lock.holders, lock.holders_changed = {}, true
  call_in(lock, 1, admit(lock))
  finish(lock, true)
  return 1
end

return { a = acquire, n = renew, r = release, d = after_brief, i = inspect, f = force_release,
  s = succeed, k = detach, u = resume, b = give_back, x = revoke }
