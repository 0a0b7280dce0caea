-- Reads and writes a lock, at a cost that doesn't grow with the number of its entries.
-- Takes: the field names and sizes of common.lua, and the entries of entry.lua.
-- Gives: load, load_whole, read_whole, line_up, read, write, get, put, remove, waiter_at,
-- line_length, add_waiter, strike and save.
--
-- A small hash is read whole. A larger one has an index, which counts the holders, and pages,
-- which list the waiters in order. Both are stored as entries that expired long ago, so that a
-- version which knows nothing of them removes them whenever it changes the line. Entries expire
-- and leave with no change to the pages, so whatever a page names is checked.
--
-- In a `lock`:
--   stored    the text of each field that was read        changes   new text, or false to remove
--   entries   each live entry that was read, or false     is_whole  whether that is all of them
--   holders   holders and keepers, but for `unlisted` more, which are counted anew at `soonest`.
--             Of those, `keepers` are keepers, and the last of them expires at `kept`.
--   line      the front of the line. The rest is in the pages `first` to `last`, which are made
--             anew rather than grow past `most_pages`.

local LISTED = 3
-- Counting anew reads the whole hash. So in a hash of more than LARGE fields, an unlisted holder
-- may go on counting after it has expired, for up to this many microseconds for each field.
local LARGE, RECOUNT_DELAY = 128, 100
-- Waiters who rejoin can swell a page.
local ITEM_BYTES, SWOLLEN_BYTES = 72, 4600

local function read(lock, field)
  local text = lock.stored[field]
  if text == nil and not lock.is_whole then
    text = call('HGET', lock.key, field)
    lock.stored[field] = text
  end
  return text
end

-- Only for a field that was read, or is known to be absent.
local function write(lock, field, text)
  if text == (lock.stored[field] or false) then text = nil end
  lock.changes[field] = text
end

local function put(lock, entry)
  lock.entries[entry.field] = entry
  write(lock, entry.field, entry_text(entry))
end

local function remove(lock, entry)
  lock.entries[entry.field] = false
  write(lock, entry.field, false)
end

local function take_in(lock, entry)
  if entry.expires <= now then
    lock.someone_died = true
    remove(lock, entry)
  elseif entry.is_mended then
    lock.holders_changed = true
    put(lock, entry)
  else
    lock.entries[entry.field] = entry
  end
end

local function get(lock, field)
  if lock.entries[field] == nil then
    local text = read(lock, field)
    local entry = text and parse_entry(field, text)
    if entry then take_in(lock, entry) end
  end
  return lock.entries[field]
end

-- Sorts the entries of a lock that was read whole.
local function line_up(lock)
  local holders, line = {}, {}
  lock.permits = false
  for _, entry in pairs(lock.entries) do
    if entry then
      local list = entry.role == WAITER and line or holders
      list[#list + 1] = entry
      if tonumber(entry.access) then lock.permits = entry.access end
    end
  end
  if holders[2] then table.sort(holders, is_earlier) end
  if line[2] then table.sort(line, is_earlier) end
  lock.is_whole, lock.holders, lock.line = true, holders, line
  lock.unlisted, lock.keepers, lock.kept = 0, 0, 0
  lock.access, lock.latest = holders[1] and holders[1].access, line[1] and line[#line].since
end

-- Reads every entry, and drops the index. False if someone else wrote a field.
local function read_whole(lock)
  local hash = call('HGETALL', lock.key)
  for i = 1, #hash, 2 do
    local field, text = hash[i], hash[i + 1]
    lock.stored[field] = text
    if string.sub(field, 1, 4) ~= 'lr1:' then
      return false
    elseif string.sub(text, 1, #EXPIRED) == EXPIRED then
      write(lock, field, false)
    elseif field ~= STREAK and lock.entries[field] == nil then
      local entry = parse_entry(field, text)
      if not entry then return false end
      take_in(lock, entry)
    end
  end
  line_up(lock)
  return true
end

local function read_index(lock, size)
  local text = read(lock, INDEX)
  if not text then return false end
  local written, fields, unlisted, soonest, keepers, kept, access, permits, most_pages, latest,
    first, last, listed = match(text,
    '^w 0 0 %- (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%S+) (%S+) (%d+) (%d+) (%d+) (%d+)(.*)')
  if not written or fields + 0 ~= size or written + 0 > now + CLOCK_SLACK
    or unlisted ~= '0' and soonest + 0 <= now then
    return false
  end
  lock.unlisted, lock.soonest, lock.keepers, lock.kept = unlisted + 0, soonest + 0, keepers + 0, kept + 0
  lock.first, lock.last, lock.most_pages = first + 0, last + 0, most_pages + 0
  lock.access, lock.permits, lock.latest = access, permits ~= '-' and permits, latest
  local holders = {}
  lock.holders, lock.line, lock.pages = holders, {}, {}
  for field in string.gmatch(listed, '%S+') do
    local entry = get(lock, field)
    if entry then holders[#holders + 1] = entry else lock.holders_changed = true end
  end
  return true
end

-- The lock at a key that exists. If someone else wrote the key: nil, and a field of it if it is a
-- hash. `gone` is the field of an exclusive holder that was just removed, if any.
local function load(key, gone)
  local size = from_hash(try('HLEN', key))
  if not size then return nil end
  local lock = { key = key, size = size, stored = {}, changes = {}, entries = {} }
  if gone then lock.stored[gone], lock.entries[gone] = false, false end
  if size > SMALL and read_index(lock, gone and size + 1 or size) then return lock end
  -- Data may be large enough to stall the server, so one field is looked at first.
  local field = gone or call('HRANDFIELD', key)
  if (not field or string.sub(field, 1, 4) == 'lr1:') and read_whole(lock) then return lock end
  return nil, field
end

local function load_whole(key)
  local lock, foreign_field = load(key)
  if lock and not lock.is_whole and not read_whole(lock) then return nil end
  return lock, foreign_field
end

local function page(lock, number)
  local items = lock.pages[number]
  if not items then
    items = string.sub(read(lock, PAGE .. number) or '', #EXPIRED + 1)
    lock.pages[number] = items
  end
  return items
end

local function item_of(waiter)
  return waiter.since .. waiter.field .. ' '
end

-- The live waiter at this position in line.
local function waiter_at(lock, position)
  local line = lock.line
  while not line[position] and not lock.is_whole do
    local since, field, rest = match(page(lock, lock.first), '^(%d+)(%S+) ()')
    if since then
      lock.pages[lock.first] = string.sub(lock.pages[lock.first], rest)
      local entry = get(lock, field)
      if entry and entry.role == WAITER and entry.since == since then line[#line + 1] = entry end
    elseif lock.first < lock.last then
      lock.first = lock.first + 1
    else
      break
    end
  end
  return line[position]
end

local function line_length(lock)
  return lock.is_whole and #lock.line or (lock.last - lock.first) * PAGE_BYTES / ITEM_BYTES
end

-- Makes two pages of a swollen one. Those after it move up, which is far less work than sorting
-- the line anew.
local function split_page(lock, number)
  local pages = lock.pages
  for later = lock.last, number + 1, -1 do pages[later + 1] = page(lock, later) end
  local middle = string.find(pages[number], ' ', #pages[number] / 2, true)
  pages[number], pages[number + 1] = string.sub(pages[number], 1, middle), string.sub(pages[number], middle + 1)
  lock.last = lock.last + 1
end

-- Puts a waiter into the pages, before any of the line is read. False if they must be made anew.
local function file_waiter(lock, waiter)
  local item, pages, number = item_of(waiter), lock.pages, lock.last
  -- Dead waiters, and the items of those that left, stay until they reach the front.
  local may_grow = lock.last - lock.first + 1 < lock.most_pages
  if waiter.since > lock.latest then
    if #page(lock, number) >= PAGE_BYTES then
      if not may_grow then return false end
      lock.last, pages[number + 1] = number + 1, ''
    end
    pages[lock.last] = pages[lock.last] .. item
    return true
  end
  local low = lock.first
  while low < number do
    local middle = math.ceil((low + number) / 2)
    if match(page(lock, middle), '^%S* ?') <= item then low = middle else number = middle - 1 end
  end
  local items, at = page(lock, low), 1
  for other, after in string.gmatch(items, '(%S+ )()') do
    if other == item then return true end
    if other > item then break end
    at = after
  end
  pages[low] = string.sub(items, 1, at - 1) .. item .. string.sub(items, at)
  if #items < SWOLLEN_BYTES then return true end
  if may_grow then split_page(lock, low) end
  return may_grow
end

local function add_waiter(lock, waiter)
  put(lock, waiter)
  if lock.is_whole then
    local line, at = lock.line, #lock.line + 1
    while at > 1 and is_earlier(waiter, line[at - 1]) do at = at - 1 end
    table.insert(line, at, waiter)
  elseif not file_waiter(lock, waiter) then
    read_whole(lock)
  end
  if not lock.latest or waiter.since > lock.latest then lock.latest = waiter.since end
  if tonumber(waiter.access) then lock.permits = waiter.access end
end

-- Takes an entry out of a list. False if it was not there.
local function strike(list, entry)
  for i = 1, #list do
    if list[i] == entry then return table.remove(list, i) end
  end
  return false
end

local function write_index(lock)
  local line, holders, items = lock.line, lock.holders, ''
  if lock.is_whole then
    lock.first, lock.last, lock.pages, lock.soonest = 1, 1, {}, 0
    for _, waiter in ipairs(line) do
      if #items >= PAGE_BYTES then
        lock.pages[lock.last], lock.last, items = items, lock.last + 1, ''
      end
      items = items .. item_of(waiter)
    end
    lock.pages[lock.last], lock.most_pages = items, 2 * lock.last + 2
  elseif line[1] then
    for _, waiter in ipairs(line) do items = items .. item_of(waiter) end
    lock.pages[lock.first] = items .. lock.pages[lock.first]
  end
  for number, text in pairs(lock.pages) do
    write(lock, PAGE .. number, text ~= '' and EXPIRED .. text)
  end

  -- The newest are listed, as they tend to leave last.
  local listed, earliest = '', lock.size > LARGE and now + lock.size * RECOUNT_DELAY or now
  for i, holder in ipairs(holders) do
    if i > #holders - LISTED then
      listed = listed .. ' ' .. holder.field
    else
      local due = max(holder.expires, earliest)
      lock.soonest = lock.unlisted == 0 and due or min(lock.soonest, due)
      lock.unlisted = lock.unlisted + 1
      if holder.role == KEEPER then
        lock.keepers, lock.kept = lock.keepers + 1, max(lock.kept, holder.expires)
      end
    end
  end
  local stored, size = lock.stored, lock.size
  lock.changes[INDEX] = nil
  for field, text in pairs(lock.changes) do
    if not text then size = size - 1 elseif not stored[field] then size = size + 1 end
  end
  if not stored[INDEX] then size = size + 1 end
  local body = format(' %d %d %.0f %d %.0f %s %s %d %s %d %d', size, lock.unlisted, lock.soonest,
    lock.keepers, lock.kept, lock.access or '-', lock.permits or '-', lock.most_pages,
    lock.latest or '0', lock.first, lock.last) .. listed
  -- Its time shows a step of the clock, and is no reason by itself to write.
  if lock.is_whole or string.sub(stored[INDEX], -#body) ~= body then
    lock.changes[INDEX] = EXPIRED .. micros_text .. body
  end
end

local function delete_removed(lock)
  for field, text in pairs(lock.changes) do
    if not text then call('HDEL', lock.key, field) end
  end
end

-- Writes the changes to a lock that keeps an entry. The key lives until `ends`; with none, the
-- holders are as they were.
-- The order matters: a full server accepts HSET only after another write, and a migrating slot
-- refuses a key that the script has emptied.
local function save(lock, ends)
  local key = lock.key
  if not lock.is_whole or #lock.holders + #lock.line > SMALL then write_index(lock) end
  if not ends then
    delete_removed(lock)
  elseif lock.size > 0 then
    call('PEXPIRE', key, millis(ends - now))
  end
  local pairs_to_set, count = {}, 0
  for field, text in pairs(lock.changes) do
    if text then
      pairs_to_set[count + 1], pairs_to_set[count + 2], count = field, text, count + 2
    end
  end
  for i = 1, count, 1000 do call('HSET', key, unpack(pairs_to_set, i, min(i + 999, count))) end
  if lock.size == 0 then call('PEXPIRE', key, millis(ends - now)) end
  if ends then delete_removed(lock) end
end

