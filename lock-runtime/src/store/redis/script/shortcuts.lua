-- Waiting for an exclusive lock and handing it over, where nothing is unusual. They do what
-- operations.lua would, in a fraction of the time. On anything else they write nothing and return nil.
-- Takes: timing.lua and common.lua. Gives: a table of the shortcuts by their operations' letters.
--
-- The shortcuts for a long line parse the index a second time. Without them, 16 processes on one key
-- finish a tenth fewer bodies over a 1 ms network, and 1,000 waiters cost Redis half as much again.

-- When an entry expires. Nil if it has, or if the clock has stepped back.
local function live_until(since, life, span)
  if not since then return nil end
  local expires = since + life * 1000
  if now < expires and expires <= now + (span == '' and life or span) * 1000 + CLOCK_SLACK then
    return expires
  end
end

-- Reads an index that was written for `size` fields and one exclusive holder.
local function read_index(key, size)
  local written, fields, most_pages, latest, first, last, holder = match(call('HGET', key, INDEX) or '',
    '^w 0 0 %- (%d+) (%d+) 0 %d+ 0 0 w %- (%d+) (%d+) (%d+) (%d+) (%S+)$')
  if written and fields + 0 == size and written + 0 <= now + CLOCK_SLACK then
    return most_pages, latest, first, last, holder
  end
end

local function index_text(...)
  return format('w 0 0 - %s %d 0 0 0 0 w - %s %s %s %s %s', micros_text, ...)
end

-- A heartbeat, or a newcomer, in a line that has an index.
local function wait_in_line(key, field, _, who, line)
  local wanted_place, mark = match(line, '^(%d+)(.*)')
  local writer, note = match(who, '^(w [^\31]*)(.*)')
  local size = wanted_place and writer and try('HLEN', key)
  if type(size) ~= 'number' or size <= SMALL then return nil end
  local most_pages, latest, first, last, holder_field = read_index(key, size)
  local holder = latest and call('HGET', key, holder_field) or ''
  local since, life, span = match(holder, '^h (%d+) (%d+) [^\30\31]*\30?(%d*)')
  local held_until = live_until(since, life, span)
  if not held_until then return nil end

  local known, place, items = call('HGET', key, field), micros_text, nil
  if known then
    place, life, span = match(known, '^w (%d+) (%d+) w [^\30\31]*\30?(%d*)')
    if not live_until(place, life, span) then return nil end
  else
    items = wanted_place == '0' and latest < place and call('HGET', key, PAGE .. last)
    if not items or #items >= #EXPIRED + PAGE_BYTES then return nil end
  end

  life = life_of_waiter(mark)
  local entry = format('w %s %d ', place, millis(now + life - place)) .. writer
    .. format('\30%d%s', life / 1000, mark) .. note
  if known then
    call('HSET', key, field, entry)
  else
    call('HSET', key, field, entry, PAGE .. last, items .. place .. field .. ' ',
      INDEX, index_text(size + 1, most_pages, place, first, last, holder_field))
  end
  local is_far = is_far_in_pages(key, size, first + 0, last + 0, place)
  return { 'b', holder, place + 0, millis(held_until - now), is_far and 1 or 0 }
end

-- Of a small hash of live waiters: the first one's field and entry, and the streak.
local function read_small_line(key)
  local hash, first, first_place, streak = call('HGETALL', key), nil, nil, nil
  for i = 1, #hash, 2 do
    if hash[i] == STREAK then
      streak = hash[i + 1]
    else
      local place, life, span = match(hash[i + 1], '^w (%d+) (%d+) [^\30\31]*\30?(%d*)')
      local expires = match(hash[i], '^lr1:') and live_until(place, life, span)
      if not expires or place == first_place then return nil end
      if not first or place < first_place then first, first_place = i, place end
    end
  end
  if first then return hash[first], hash[first + 1], streak end
end

-- As `read_small_line`, through the index, and then the fields to set once the first has entered.
local function read_indexed_line(key, size, gone)
  local most_pages, latest, first, last, holder = read_index(key, size + 1)
  if holder ~= gone then return nil end
  local place, field, rest = match(call('HGET', key, PAGE .. first) or '', '^w 0 0 %- (%d+)(%S+) (.+)')
  local entry = place and call('HGET', key, field)
  if entry and match(entry, '^w (%d+)') == place then
    local streak = call('HGET', key, STREAK)
    return field, entry, streak, PAGE .. first, EXPIRED .. rest,
      INDEX, index_text(streak and size or size + 1, most_pages, latest, first, last, field)
  end
end

local function hand_to(key, field, entry, streak, ...)
  local place, life, writer, span, mark, note = match(entry or '',
    '^w (%d+) (%d+) (w [^\30\31]*)\30(%d+)([^\31]*)(.*)')
  local age = now - (tonumber(streak or '') or now)
  if not live_until(place, life, span) or age < 0
    or pauses and (age >= BLIND_STREAK or age >= COURTEOUS_STREAK and redisson_waits(key)) then
    return nil
  end
  local request, lease = terms_of_hand_over(field, mark)
  if not request then return nil end

  local manager, serial = match(field, '^lr1:(%x+):(%d+)$')
  call('PEXPIRE', key, lease)
  call('HSET', key, field, 'h ' .. micros_text .. ' ' .. lease .. ' ' .. writer .. note,
    STREAK, age == 0 and micros_text or streak, ...)
  try('PUBLISH', 'lock-runtime:' .. manager,
    'g ' .. serial .. ',' .. request .. ',' .. micros_text .. ' ' .. key)
  wake_redisson(redisson_channel(key))
  return 1
end

-- main.lua has removed the entry of the brief hold `gone`, if it `found` it.
local function hand_over(key, gone, found)
  if found == 0 then return nil end
  local size = call('HLEN', key)
  if size <= SMALL then return hand_to(key, read_small_line(key)) end
  return hand_to(key, read_indexed_line(key, size, gone))
end

return { a = wait_in_line, d = hand_over }
