-- How a lock is stored, read and written. docs/storage.md describes the format.

local now, match = clock(), string.match

local CHAIN_FIELD = 'lr1:chain'
local HOLDER, WAITER, KEEPER = 'h', 'w', 'k'

local function is_ours(field)
  return string.sub(field, 1, 4) == 'lr1:'
end

local function millis(span)
  return math.ceil(span / 1000)
end

-- The reply to a read from a hash; nil if the key holds some other type.
local function from_hash(reply)
  if type(reply) == 'table' and reply.err then
    if string.find(reply.err, 'WRONGTYPE', 1, true) then return nil end
    error(reply)
  end
  return reply
end

local function new_entry(field, role, since, expires, who)
  return { field = field, role = role, since = since, expires = expires, who = who,
    access = match(who, '^%S+') }
end

-- Most entries are only compared, so `who` stays in the stored text.
local function parse_entry(field, value)
  local role, since, ttl, access = match(value, '^([hwk]) (%d+) (%-?%d+) (%S+)')
  if not role then return nil end
  since = since + 0
  return { field = field, role = role, since = since, expires = since + ttl * 1000,
    stored = value, access = access }
end

local function who_is(entry)
  return entry.who or match(entry.stored, '^%S+ %S+ %S+ (.*)')
end

local function entry_text(entry)
  return format('%s %.0f %.0f ', entry.role, entry.since, millis(entry.expires - entry.since))
    .. who_is(entry)
end

local function is_earlier(a, b)
  if a.since ~= b.since then return a.since < b.since end
  return a.field < b.field
end

-- Turns HGETALL's reply into a lock, or into nil if someone else wrote the key.
-- Keepers count as holders: they stand for a `min_hold` that has not passed.
local function parse_lock(key, hash)
  if not hash then return nil end
  local lock = { key = key, entries = {}, written = {}, removed = {} }
  for i = 1, #hash, 2 do
    local field = hash[i]
    if field == CHAIN_FIELD then
      lock.chain_began = tonumber(hash[i + 1])
    else
      local entry = is_ours(field) and parse_entry(field, hash[i + 1])
      if not entry then return nil end
      if entry.expires > now then
        lock.entries[field] = entry
      else
        lock.removed[field] = true
      end
    end
  end
  return lock
end

-- The holders, oldest first, and the waiters, in the order of the line.
local function lineup(lock)
  local holders, waiters = {}, {}
  for _, entry in pairs(lock.entries) do
    local list = entry.role == WAITER and waiters or holders
    list[#list + 1] = entry
  end
  table.sort(holders, is_earlier)
  table.sort(waiters, is_earlier)
  return holders, waiters
end

local function put(lock, entry)
  lock.entries[entry.field] = entry
  lock.written[entry.field] = entry_text(entry)
  lock.removed[entry.field] = nil
end

local function remove(lock, entry)
  lock.entries[entry.field] = nil
  lock.written[entry.field] = nil
  lock.removed[entry.field] = true
end

-- Writes the changes to a key that exists and keeps an entry. The key lives as long as the last
-- of `outlive`, if given. The order matters: a full server accepts HSET only after another write,
-- and a migrating slot refuses a key that the script has emptied.
local function save(lock, outlive)
  if outlive then
    local latest = now
    for _, entry in pairs(outlive) do latest = math.max(latest, entry.expires) end
    call('PEXPIRE', lock.key, format('%.0f', millis(latest - now)))
  end
  for field, value in pairs(lock.written) do call('HSET', lock.key, field, value) end
  for field in pairs(lock.removed) do call('HDEL', lock.key, field) end
end

-- Names a foreign holder, if it is Redisson. Other values may be secrets and stay unread.
local function foreign_text(hash)
  return 'x ' .. (hash and hash[1] and match(hash[1], '^%x+%-%x+%-%x+%-%x+%-%x+:%d+$') or '')
end

