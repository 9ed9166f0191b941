package redislog

// Scripts are sent whole, with EVAL: they are short, and a server that has just
// restarted then costs no second round trip. A record's entry has the id SEQ-0
// and the fields at, hash, key and body, in that order.

// following checks the position ARGV[1], ARGV[2], and returns the time there and
// up to n entries after it. It raises LOST with the first record that is missing.
const following = `
local seq = tonumber(ARGV[1])
local function lost(n) error({err = string.format('LOST %d', n)}) end
local function id(n) return string.format('%d-0', n) end
local function following(n)
	local at = 0
	if seq > 0 or ARGV[2] ~= '' then
		local here = redis.call('XRANGE', KEYS[1], id(seq), id(seq))[1]
		if not here or here[2][4] ~= ARGV[2] then lost(seq) end
		at = tonumber(here[2][2])
	end
	local entries = redis.call('XRANGE', KEYS[1], id(seq + 1), '+', 'COUNT', n)
	for i, entry in ipairs(entries) do
		if entry[1] ~= id(seq + i) or entry[2][7] ~= 'body' then lost(seq + i) end
	end
	-- A stream remembers its last id even when that entry has been removed.
	if #entries == 0 and redis.call('EXISTS', KEYS[1]) == 1 then
		local info = redis.call('XINFO', 'STREAM', KEYS[1])
		for i = 1, #info, 2 do
			if info[i] == 'last-generated-id' and info[i + 1] ~= id(seq) then lost(seq + 1) end
		end
	end
	return at, entries
end
`

// readScript returns the time, hash and body of each record, in one flat list.
const readScript = following + `
local _, entries = following(256)
local out = {}
for i, entry in ipairs(entries) do
	out[3*i - 2], out[3*i - 1], out[3*i] = entry[2][2], entry[2][4], entry[2][8]
end
return out`

// appendScript also takes the new hash, key and body. It answers as readScript
// does, or with an empty list if another record has that place.
const appendScript = following + `
local last, entries = following(1)
if entries[1] then
	local fields = entries[1][2]
	if fields[6] ~= ARGV[4] then return {} end
	return {fields[2], fields[4], fields[8]}
end
local now = redis.call('TIME')
local at = string.format('%d', math.max(last, now[1] * 1000 + math.floor(now[2] / 1000)))
redis.call('XADD', KEYS[1], id(seq + 1), 'at', at, 'hash', ARGV[3], 'key', ARGV[4], 'body', ARGV[5])
return {at, ARGV[3], ARGV[5]}`

const saveScript = `
if tonumber(redis.call('HGET', KEYS[1], 'seq') or 0) <= tonumber(ARGV[1]) then
	redis.call('HSET', KEYS[1], 'seq', ARGV[1], 'data', ARGV[2])
end
return 0`

// restartScript moves KEYS[1] and KEYS[2] to KEYS[3] and KEYS[4], and counts
// those. Sent twice, it leaves alone whatever has been appended since.
const restartScript = `
if redis.call('EXISTS', KEYS[3], KEYS[4]) == 0 then
	for i = 1, 2 do
		if redis.call('EXISTS', KEYS[i]) == 1 then redis.call('RENAME', KEYS[i], KEYS[i + 2]) end
	end
end
return redis.call('EXISTS', KEYS[3], KEYS[4])`
