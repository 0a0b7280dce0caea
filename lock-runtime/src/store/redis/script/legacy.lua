-- Keys that outlive their calls. store/record/legacy.rs has the same in Rust, with the reasons.
-- Takes: entry.lua, lock.lua and line.lua. Gives: read_finished, succeed, detach, resume and
-- return_voucher.

local FINISHED, DETACHED, RESUMED = ';S', ';D', ';V'
-- In a finished key, this ends the result. JSON never has it.
local END_OF_RESULT = '\29'

-- The entry and the result of a finished key. `field` is what `load` gave in place of a lock.
local function read_finished(key, field)
  local text = field and match(field, '^lr2:%x+:%d+$') and call('HLEN', key) == 1
    and call('HGET', key, field)
  local at = text and string.find(text, END_OF_RESULT, 1, true)
  if at then return string.sub(text, at + 1), string.sub(text, 1, at - 1) end
end

local function holder_with(lock, field, token)
  local entry = lock and get(lock, field)
  return entry and entry.role == HOLDER and entry.since == token and entry
end

-- Its field has the marker of format 2. So a version that knows no results finds the key busy, and
-- never writes to it.
local function succeed(key, field, time, who, more)
  local token, result_at = match(more, '^(%d+) ()')
  local own = 'lr2' .. string.sub(field, 4)
  local lock, other = load_whole(key)
  if other ~= own and not holder_with(lock, field, token) then return 0 end
  -- A repeat writes too, so that WAIT can confirm that replicas have the result.
  call('PEXPIRE', key, time)
  if not lock then return 1 end

  local keeper = new_entry(own, KEEPER, micros_text, now + time * 1000, who, FINISHED)
  call('HSET', key, own, string.sub(more, result_at) .. END_OF_RESULT .. entry_text(keeper))
  for old in pairs(lock.stored) do call('HDEL', key, old) end
  for _, waiter in ipairs(lock.line) do notify(lock, waiter, 't') end
  publish(lock)
  wake_redisson(redisson_channel(key))
  return 1
end

-- Saves a lock in which `new` has taken the place of `old`, which had the key alone.
local function replace_holder(lock, old, new)
  remove(lock, old)
  put(lock, new)
  lock.holders, lock.holders_changed = { new }, true
  finish(lock, true)
end

local function detach(key, field, time, who, more)
  local token, voucher = match(more, '^(%d+) (.*)')
  local lock = load(key)
  local old = holder_with(lock, field, token) or lock and get(lock, voucher)
  if not old then return 0 end
  replace_holder(lock, old, new_entry(voucher, KEEPER, old.since, now + time * 1000, who, DETACHED))
  return 1
end

local function resume(key, field, ttl, _, voucher)
  local lock = load(key)
  local known = lock and get(lock, field)
  local old = known and known.role == HOLDER and known or lock and get(lock, voucher)
  if not old then return 0 end
  local holder = new_entry(field, HOLDER, micros_text, now + ttl * 1000, old.who .. old.note,
    format('%s%d', RESUMED, millis(old.expires - now)))
  if old == known then
    holder.since, holder.expires, holder.mark = old.since, max(old.expires, holder.expires), old.mark
  end
  replace_holder(lock, old, holder)
  return holder.since + 0
end

-- True if the hold has become the voucher's keeper again.
local function return_voucher(key, field, voucher)
  local lock = load(key)
  local holder = lock and get(lock, field)
  local left = holder and match(holder.mark, '^' .. RESUMED .. '(%d+)$')
  local expires = left and min(holder.since + 0, now) + left * 1000
  if not expires or expires <= now then return false end
  replace_holder(lock, holder,
    new_entry(voucher, KEEPER, holder.since, expires, holder.who .. holder.note, DETACHED))
  return true
end

