-- Numbers every call and checks every reply.
-- Arguments: the request, with <id> for its number; lines that each reply must contain, written the same way; then
-- files, one of which each reply must contain.
-- wrk runs this on one thread, which is what keeps the ids unique.

local template, expected, documents, pending, last_id = nil, {}, {}, {}, 0
wrong, first_wrong = 0, "" -- Global, so that done() can read them from the thread.

function init(args)
  template = args[1]
  for line in args[2]:gmatch("[^\n]+") do table.insert(expected, line) end
  for i = 3, #args do
    local file = assert(io.open(args[i], "rb"))
    documents[i - 2] = file:read("*a")
    file:close()
  end
end

function request()
  last_id = last_id + 1
  pending[last_id] = true
  return wrk.format("POST", nil, nil, (template:gsub("<id>", last_id)))
end

local function contains(body, text)
  return body:find(text, 1, true) ~= nil
end

-- A plain search finds the key, because a pattern would crawl through a large reply.
local function value_of(body, key)
  local _, colon = body:find('"' .. key .. '":', 1, true)
  return colon and body:match('^%s*([%w{"]%w*)', colon + 1)
end

local function fault(status, body)
  if status ~= 200 then return "HTTP " .. status end
  local id = tonumber(value_of(body, "id") or "")
  if not id or not pending[id] then return "no call awaits this id" end
  pending[id] = nil
  if not value_of(body, "result") or value_of(body, "isError") == "true" then return "an error" end
  for _, piece in ipairs(expected) do
    if not contains(body, (piece:gsub("<id>", id))) then return "it lacks " .. piece end
  end
  for _, document in ipairs(documents) do
    if contains(body, document) then return nil end
  end
  if #documents > 0 then return "the document changed" end
end

function response(status, _, body)
  local reason = fault(status, body or "")
  if reason then
    wrong = wrong + 1
    if wrong == 1 then first_wrong = reason .. ": " .. (body or ""):sub(1, 500) end
  end
end

local thread

function setup(only)
  thread = only
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '\nRESULT {"calls":%d,"seconds":%f,"p50_us":%d,"p99_us":%d,"wrong":%d,"lost":%d}\n%s',
    summary.requests, summary.duration / 1e6, latency:percentile(50), latency:percentile(99), thread:get("wrong"),
    errors.connect + errors.read + errors.write + errors.timeout, thread:get("first_wrong")))
end
