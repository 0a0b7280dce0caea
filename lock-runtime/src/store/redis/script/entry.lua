-- One owner's entry, as text and as a table. docs/internals/redis-format.md has the format.
-- Takes: now, match and millis of common.lua. Gives: every name below.

local min = math.min
local HOLDER, WAITER, KEEPER = 'h', 'w', 'k'
local LINGERS = ';L'

-- `who` ends where the trailer or the note begins. `span` is the life, in ms, that the entry had
-- left when it was last written, and `mark` the rest of the trailer.
local function parse_entry(field, value)
  local role, since, life, who, access, span, mark, note = match(value,
    '^([hwk]) (%d+) (%-?%d+) ((%S+)[^\30\31]*)\30?(%d*)([^\31]*)(.*)')
  if not role then return nil end
  local entry = { field = field, role = role, since = since, expires = since + life * 1000,
    access = access, who = who, note = note, mark = mark }
  -- More life than that shows that the clock has stepped back.
  local longest = (span == '' and life or span) * 1000
  if longest > 0 and entry.expires > now + longest + CLOCK_SLACK then
    entry.expires, entry.is_mended = now + longest, true
  end
  return entry
end

-- `since` stays text, which is exact, and sorts as the number does.
local function new_entry(field, role, since, expires, description, mark)
  local who, access, note = match(description, '^((%S+)[^\31]*)(.*)')
  return { field = field, role = role, since = since, expires = expires, access = access,
    who = who, note = note, mark = mark or '' }
end

local function entry_text(entry)
  local life, span = millis(entry.expires - entry.since), millis(entry.expires - now)
  local trailer = (span ~= life or entry.mark ~= '') and format('\30%d%s', span, entry.mark) or ''
  return format('%s %s %d ', entry.role, entry.since, life) .. entry.who .. trailer .. entry.note
end

local function is_earlier(a, b)
  if a.since ~= b.since then return a.since < b.since end
  return a.field < b.field
end

-- The reply to a read from a hash; nil if the key holds some other type.
local function from_hash(reply)
  if type(reply) == 'table' and reply.err then
    if string.find(reply.err, 'WRONGTYPE', 1, true) then return nil end
    error(reply)
  end
  return reply
end

