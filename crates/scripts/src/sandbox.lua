-- Seals a new state, whose libraries are in place. Every script shares the state, so each table
-- that scripts can reach is hidden behind an empty one that refuses changes.

---@type table<string, function>
local private = ...
local globals = _G
local error, next, type, rawget, setmetatable = error, next, type, rawget, setmetatable
local raw_pcall, raw_xpcall, loadstring, concat = pcall, xpcall, loadstring, table.concat
local create, resume = coroutine.create, coroutine.resume
local is_stopped = private.is_stopped

---@param contents table
---@param shown_metatable table|false what `getmetatable` gives
---@return table view, table metatable
local function seal(contents, shown_metatable)
  local metatable = {
    __index = contents,
    __newindex = private.refuse_change,
    __metatable = shown_metatable,
    __sealed = true,
  }
  return setmetatable({}, metatable), metatable
end

---@param succeeded boolean
local function with_error_as_text(succeeded, ...)
  if not succeeded and type((...)) == "table" and type(rawget((...), "err")) == "string" then
    return false, rawget((...), "err")
  end
  return succeeded, ...
end

function globals.pcall(...)
  return with_error_as_text(raw_pcall(...))
end

-- The handler of an error from the count hook runs with hooks off, so it could not be stopped.
---@param body function
---@param handler function
function globals.xpcall(body, handler)
  return raw_xpcall(body, function(cause)
    if is_stopped() then
      return cause
    end
    return handler(cause)
  end)
end

-- Lua 5.1's parser is not safe against a reader that collects garbage, so all is read first.
---@param read fun(): string?
---@param name string?
function globals.load(read, name)
  local pieces = {}
  while true do
    local succeeded, piece = raw_pcall(read)
    if not succeeded then
      return nil, piece
    elseif piece == nil or piece == "" then
      return loadstring(concat(pieces), name or "=(load)")
    elseif type(piece) ~= "string" then
      return nil, "reader function must return a string"
    end
    pieces[#pieces + 1] = piece
  end
end

---@param succeeded boolean
local function results_or_error(succeeded, ...)
  if not succeeded then
    error((...), 0)
  end
  return ...
end

-- Lua's own would bypass the guard on `resume`.
---@param body function
function coroutine.wrap(body)
  local thread = create(body)
  return function(...)
    return results_or_error(resume(thread, ...))
  end
end

local nothing = seal({}, false)
local strict = { __index = private.refuse_unknown }

local for_loading = { register_function = private.register_function }
for name, value in next, server do
  if name == "log" or name:find("^LOG_") or name:find("VERSION") or name == "SERVER_NAME" then
    for_loading[name] = value
  end
end
for_loading = seal(setmetatable(for_loading, strict), nothing)

local string_metatable = getmetatable("")
local view, view_metatable = seal(globals, nothing)
local setfenv = setfenv
os = { clock = os.clock }
dofile, loadfile, print, newproxy, getfenv, globals.setfenv, _G = nil, nil, nil, nil, nil, nil, nil
for name, value in next, globals do
  if type(value) == "table" then
    globals[name] = seal(value, nothing)
  end
end
redis, _G = server, view
string_metatable.__metatable = seal({ __index = string }, nothing)
setmetatable(globals, strict)
setfenv(0, view)

return {
  globals = globals,
  view_metatable = view_metatable,
  loading_globals = setmetatable({ server = for_loading, redis = for_loading }, strict),
  -- Lua makes these strings outside any protected call, where a refused allocation would end the
  -- process. While they exist, it need not allocate them.
  "error in error handling",
  "C stack overflow",
  "cannot resume non-suspended coroutine",
}
