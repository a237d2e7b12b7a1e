-- Runs each part of the interpreter and its libraries, and checks what comes out.

local function same(got, wanted)
  if got ~= wanted then error(("got %s, wanted %s"):format(got, wanted), 2) end
end

local function fails(pattern, ...)
  local ok, message = pcall(...)
  if ok or not tostring(message):find(pattern) then error("no error with " .. pattern, 2) end
end

do -- numbers
  local zero, one = tonumber("0.0"), tonumber("1")
  local nan = zero / zero
  same(nan ~= nan, true)
  same(nan < one or nan >= one, false)
  same(one / zero, math.huge)
  same(-7 // (one + 1), -4)
  same(-7 % (one + 2), 2)
  same(5.5 % -(one + 1), -0.5)
  same(math.maxinteger + one, math.mininteger)
  same(one << 63 >> 62 | 5 ~ 1 & 3, 6)
  same(2 ^ (one * 10), 1024.0)
  same(math.tointeger(2 ^ 53) < 2 ^ 53 + 2, true)
  same(math.type(one * 1.0), "float")
  same(tonumber("0x1p-2") + tonumber("z", 36), 35.25)
  same(math.floor(-2.5) + math.ceil(2.5) + math.fmod(-7, 3), -1)
  same(math.max(3, 9, 4) - math.min(3, -9, 4), 18)
  same(math.ult(1, -1), true)
  fails("divide by zero", function() return one // 0 end)
end

do -- strings
  same(("%5d|%-5s|%.2f|%x|%q"):format(42, "ab", 1 / 3, 255, "a\n"), '   42|ab   |0.33|ff|"a\\\n"')
  same(("hello world"):gsub("(%w+) (%w+)", "%2 %1"), "world hello")
  same(("f(a(b)c)d"):match("%b()"), "(a(b)c)")
  same(("THE (quick) fox"):find("%f[%a]%l+"), 6)
  same(("ab"):rep(3, ","):upper():reverse():sub(2, -2), "A,BA,B")
  same(string.unpack(">i3", string.pack(">i3", -70000)), -70000)
  same(utf8.char(72, 228, 8364, 65536):len(), 10)
  same(utf8.codepoint("\u{20ac}"), 8364)
  same("a" < "b" and "a\0b" < "a\0c" and 10 .. 2.5, "102.5")
  local words = 0
  for _ in ("one two  three "):rep(500):gmatch("%a+") do words = words + 1 end
  same(words, 1500)
end

do -- tables
  local list, seed = {}, 1
  for index = 1, 20000 do
    seed = (seed * 48271) % 2147483647
    list[index] = seed % 100000
  end
  table.sort(list)
  for index = 2, #list do same(list[index - 1] <= list[index], true) end
  local map, count = {}, 0
  for index = 1, 20000 do map["k" .. index], map[index + 0.5] = index, index end
  for index = 1, 20000, 2 do map["k" .. index] = nil end
  for _ in pairs(map) do count = count + 1 end
  same(count, 30000)
  local short = {1, 2, 3}
  table.insert(short, 2, 9)
  same(table.remove(short, 1), 1)
  same(table.concat(table.move(short, 1, 3, 2), "-"), "9-9-2-3")
  same(select("#", table.unpack({}, 1, 4)), 4)
end

do -- functions, metatables and the compiler
  local function fibonacci(n) return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2) end
  same(fibonacci(27), 196418)
  local counters = {}
  for index = 1, 3 do counters[index] = function() index = index + 10 return index end end
  same(counters[1]() + counters[1]() + counters[3](), 45)
  local vector = {__add = function(a, b) return a.x + b end, __len = function() return 7 end}
  vector.__index, vector.__call = function(_, key) return key .. "!" end, function(_, a) return a end
  local object = setmetatable({x = 1}, vector)
  same((object + 2) .. #object .. object.y .. object(5), "37y!5")
  local chunk = load("local n = 0 ::top:: n = n + ... if n < 9 then goto top end return n, [[s]]")
  same(load(string.dump(chunk), "dumped", "b")(4), 12)
  same(load("x = = 1"), nil)
  fails("attempt to index a nil value %(local 'missing'%)", function() local missing return missing.x end)
  fails("stack overflow", function() local function deep() return 1 + deep() end deep() end)
  same(debug.getinfo(fibonacci).nparams, 1)
end

do -- coroutines, the collector and files
  local sum = 0
  for value in coroutine.wrap(function() for n = 1, 1000 do coroutine.yield(n) end end) do sum = sum + value end
  same(sum, 500500)
  same(select(2, coroutine.resume(coroutine.create(error), "boom")), "boom")
  local weak, finalized = setmetatable({}, {__mode = "v"}), 0
  for index = 1, 1000 do weak[index] = setmetatable({}, {__gc = function() finalized = finalized + 1 end}) end
  collectgarbage()
  collectgarbage()
  same(next(weak), nil)
  same(finalized, 1000)
  local file = io.tmpfile()
  file:write("first\n", 12.5, " rest")
  file:seek("set")
  same(table.concat({file:read("l", "n", "a")}, "|"), "first|12.5| rest")
  same(os.date("!%Y-%m-%d", 86400 * 365), "1971-01-01")
end
