-- The operations of RedisJobStore, which run atomically. ARGV[1] names the operation, and the rest are its arguments.
-- All times come from Redis's clock, so the gateways' clocks need not agree.

-- An expiring hash for each job: header, options, completed, failed, and for each chunk in:<n> or else out:<n>
-- and count:<n>.
local JOB = 'tpgsr:job:'
-- A sorted set of the pending "<job_id>:<n>", scored by the time from which each can be leased.
local PENDING_CHUNKS = 'tpgsr:job-chunks'
-- A hash of each job's reserved bytes.
local RESERVED_BYTES = 'tpgsr:job-bytes'
-- Indexes, which `update_indexes` can rebuild from the keys above: the jobs by expiry time, all and for each owner,
-- and the sum of the reserved bytes.
local EXPIRY_TIMES, OWNER, TOTAL_BYTES = 'tpgsr:job-expiry', 'tpgsr:job-owner:', 'tpgsr:job-total-bytes'

local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

-- At maxmemory, Redis rejects a script only if its first write can allocate. So every operation that must work on a
-- full Redis removes something first.

local function index_job(job_id, owner, reserved_bytes, ttl_ms)
    local expiry_time = now + ttl_ms / 1000
    redis.call('ZADD', EXPIRY_TIMES, expiry_time, job_id)
    redis.call('ZREMRANGEBYSCORE', OWNER .. owner, '-inf', now)
    redis.call('ZADD', OWNER .. owner, expiry_time, job_id)
    redis.call('PEXPIRE', OWNER .. owner, math.max(ttl_ms, redis.call('PTTL', OWNER .. owner)))
    redis.call('INCRBY', TOTAL_BYTES, reserved_bytes)
end

local function release_capacity(job_id)
    local reserved_bytes = redis.call('HGET', RESERVED_BYTES, job_id)
    redis.call('HDEL', RESERVED_BYTES, job_id)
    if redis.call('ZREM', EXPIRY_TIMES, job_id) == 1 and reserved_bytes then
        redis.call('DECRBY', TOTAL_BYTES, reserved_bytes)
    end
end

-- Indexes the jobs that were stored without indexes, releases the expired jobs, and returns the reserved bytes.
local function update_indexes()
    if redis.call('HLEN', RESERVED_BYTES) ~= redis.call('ZCARD', EXPIRY_TIMES) then
        redis.call('DEL', EXPIRY_TIMES, TOTAL_BYTES)
        local sizes = redis.call('HGETALL', RESERVED_BYTES)
        for i = 1, #sizes, 2 do
            local job_id = sizes[i]
            local header = redis.call('HGET', JOB .. job_id, 'header')
            if header then
                local ttl_ms = math.max(redis.call('PTTL', JOB .. job_id), 1)
                index_job(job_id, cmsgpack.unpack(header).owner, sizes[i + 1], ttl_ms)
            else
                redis.call('HDEL', RESERVED_BYTES, job_id)
            end
        end
    end
    for _, job_id in ipairs(redis.call('ZRANGEBYSCORE', EXPIRY_TIMES, '-inf', now)) do
        release_capacity(job_id)
    end
    return tonumber(redis.call('GET', TOTAL_BYTES) or 0)
end

local operations = {}

-- The chunks are read from ARGV, because Lua cannot pass more than 8,000 arguments.
function operations.create_job(job_id, ttl_ms, capacity_bytes, reserved_bytes, header, options)
    if redis.call('EXISTS', JOB .. job_id) == 1 then return 1 end  -- The client retried.
    if update_indexes() + reserved_bytes > tonumber(capacity_bytes) then return 0 end
    redis.call('HSET', JOB .. job_id, 'header', header, 'options', options, 'completed', 0, 'failed', 0)
    redis.call('PEXPIRE', JOB .. job_id, ttl_ms)
    redis.call('HSET', RESERVED_BYTES, job_id, reserved_bytes)
    index_job(job_id, cmsgpack.unpack(header).owner, reserved_bytes, tonumber(ttl_ms))
    for i = 8, #ARGV do
        redis.call('HSET', JOB .. job_id, 'in:' .. (i - 8), ARGV[i])
        redis.call('ZADD', PENDING_CHUNKS, now - (#ARGV - i) * 1e-4, job_id .. ':' .. (i - 8))
    end
    return 1
end

function operations.acquire_lease(lease_seconds)
    while true do
        local member = redis.call('ZRANGEBYSCORE', PENDING_CHUNKS, '-inf', now, 'LIMIT', 0, 1)[1]
        if not member then return nil end
        local job_id, chunk_index = string.match(member, '(%x+):(%d+)')
        local fields = redis.call('HMGET', JOB .. job_id, 'options', 'in:' .. chunk_index)
        if fields[2] then
            redis.call('ZADD', PENDING_CHUNKS, now + lease_seconds, member)
            return {job_id, chunk_index, fields[1], fields[2]}
        end
        redis.call('ZREM', PENDING_CHUNKS, member)  -- The job has expired.
    end
end

function operations.renew_lease(job_id, chunk_index, lease_seconds)
    redis.call('ZADD', PENDING_CHUNKS, 'XX', now + lease_seconds, job_id .. ':' .. chunk_index)
    return redis.call('HEXISTS', JOB .. job_id, 'in:' .. chunk_index)
end

function operations.complete_chunk(job_id, chunk_index, results, result_count, failed_count)
    local key = JOB .. job_id
    redis.call('ZREM', PENDING_CHUNKS, job_id .. ':' .. chunk_index)
    if redis.call('HDEL', key, 'in:' .. chunk_index) == 1 then
        redis.call('HSET', key, 'out:' .. chunk_index, results, 'count:' .. chunk_index, result_count)
        redis.call('HINCRBY', key, 'completed', result_count)
        redis.call('HINCRBY', key, 'failed', failed_count)
    end
end

-- Returns the header, the two totals, and a pair of chunk index and result count for each complete chunk.
function operations.get_progress(job_id)
    local key = JOB .. job_id
    local reply = redis.call('HMGET', key, 'header', 'completed', 'failed')
    if not reply[1] then return nil end
    local offsets = cmsgpack.unpack(reply[1]).starts
    for _, field in ipairs(redis.call('HKEYS', key)) do
        local chunk_index = tonumber(string.match(field, '^out:(%d+)') or '')
        if chunk_index then
            -- A chunk without a stored count has as many results as its header says.
            local count = redis.call('HGET', key, 'count:' .. chunk_index)
            table.insert(reply, {chunk_index, tonumber(count or offsets[chunk_index + 2] - offsets[chunk_index + 1])})
        end
    end
    return reply
end

function operations.get_chunk_results(job_id, chunk_index)
    return redis.call('HGET', JOB .. job_id, 'out:' .. chunk_index)
end

function operations.list_job_ids(owner)
    update_indexes()
    return redis.call('ZREVRANGEBYSCORE', OWNER .. owner, '+inf', now)
end

function operations.get_usage()
    return {redis.call('ZCARD', PENDING_CHUNKS), update_indexes()}
end

function operations.delete_job(job_id)
    local key = JOB .. job_id
    local header = redis.call('HGET', key, 'header')
    if not header then return end
    for _, field in ipairs(redis.call('HKEYS', key)) do
        local chunk_index = string.match(field, '^in:(%d+)')
        if chunk_index then redis.call('ZREM', PENDING_CHUNKS, job_id .. ':' .. chunk_index) end
    end
    redis.call('UNLINK', key)
    redis.call('ZREM', OWNER .. cmsgpack.unpack(header).owner, job_id)
    release_capacity(job_id)
end

return operations[ARGV[1]](unpack(ARGV, 2, math.min(#ARGV, 7)))
