"""Both job stores, against a reference model."""

import asyncio
import types
from dataclasses import dataclass, field

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from harness.cluster import Cluster
from tpgsr.model.errors import LimitError
from tpgsr.service.broker.connection import AsyncClients, parse_broker_url
from tpgsr.service.errors import BusyError
from tpgsr.service.jobs import memory_store, redis_store

CAPACITY_BYTES = 100
# Far longer than the test, which advances the clock in steps that never sum to exactly one of these.
LEASE_SECONDS, TTL_SECONDS = 1500, 3500
OWNERS = ("", "alice")


@dataclass
class ExpectedJob:
    header: dict
    reserved_bytes: int
    expiry_time: int
    lease_expiry_times: dict
    """By the index of each pending chunk."""
    result_counts: dict = field(default_factory=dict)


class JobStoreMachine(RuleBasedStateMachine):
    def __init__(self, run, store, advance_clock):
        super().__init__()
        self.run, self.store, self.advance_clock = run, store, advance_clock
        self.jobs, self.job_ids, self.leases, self.now = {}, [], [], 0
        self.expired_chunk_count = 0

    @rule(owner=st.sampled_from(OWNERS), chunk_count=st.integers(1, 3), reserved_bytes=st.sampled_from([10, 45, 101]))
    def create_job(self, owner, chunk_count, reserved_bytes):
        job_id = f"{len(self.job_ids):032x}"
        self.job_ids.append(job_id)
        header = {"format_version": 1, "owner": owner, "operation": "recognize", "starts": [*range(chunk_count + 1)]}
        chunks = [f"{job_id}:{index}".encode() for index in range(chunk_count)]
        creation = self.store.create_job(job_id, header, b"\0options", chunks, reserved_bytes)
        if reserved_bytes + sum(job.reserved_bytes for job in self.jobs.values()) > CAPACITY_BYTES:
            with pytest.raises(LimitError if reserved_bytes > CAPACITY_BYTES else BusyError):
                self.run(creation)
        else:
            self.run(creation)
            lease_expiry_times = dict.fromkeys(range(chunk_count), 0)
            self.jobs[job_id] = ExpectedJob(header, reserved_bytes, self.now + TTL_SECONDS, lease_expiry_times)

    @rule()
    def acquire_lease(self):
        available = {
            (job_id, index)
            for job_id, job in self.jobs.items()
            for index, expiry_time in job.lease_expiry_times.items()
            if expiry_time <= self.now
        }
        lease = self.run(self.store.acquire_lease())
        assert lease[:2] in available if available else lease is None
        if lease:
            assert lease[2:] == (b"\0options", f"{lease.job_id}:{lease.chunk_index}".encode())
            self.jobs[lease.job_id].lease_expiry_times[lease.chunk_index] = self.now + LEASE_SECONDS
            self.leases.append(lease)

    @precondition(lambda self: self.leases)
    @rule(data=st.data())
    def renew_lease(self, data):
        lease = data.draw(st.sampled_from(self.leases))
        assert self.run(self.store.renew_lease(lease)) == self.is_pending(lease)
        if self.is_pending(lease):
            self.jobs[lease.job_id].lease_expiry_times[lease.chunk_index] = self.now + LEASE_SECONDS

    @precondition(lambda self: self.leases)
    @rule(data=st.data(), result_count=st.integers(0, 5))
    def complete_chunk(self, data, result_count):
        lease = data.draw(st.sampled_from(self.leases))
        self.run(self.store.complete_chunk(lease, bytes([result_count]), result_count, result_count // 2))
        if self.is_pending(lease):
            del self.jobs[lease.job_id].lease_expiry_times[lease.chunk_index]
            self.jobs[lease.job_id].result_counts[lease.chunk_index] = result_count

    @precondition(lambda self: self.job_ids)
    @rule(data=st.data())
    def delete_job(self, data):
        job_id = data.draw(st.sampled_from(self.job_ids))
        self.run(self.store.delete_job(job_id))
        self.jobs.pop(job_id, None)

    @rule(seconds=st.sampled_from([1000, 2000]))
    def advance_time(self, seconds):
        self.advance_clock(seconds)
        self.now += seconds
        for job_id in [job_id for job_id, job in self.jobs.items() if job.expiry_time <= self.now]:
            self.expired_chunk_count += len(self.jobs.pop(job_id).lease_expiry_times)

    def is_pending(self, lease):
        return lease.job_id in self.jobs and lease.chunk_index in self.jobs[lease.job_id].lease_expiry_times

    @invariant()
    def check_jobs(self):
        for job_id in self.job_ids:
            job = self.jobs.get(job_id)
            counts = job.result_counts if job else {}
            expected = job and (job.header, sum(counts.values()), sum(count // 2 for count in counts.values()), counts)
            assert self.run(self.store.get_progress(job_id)) == expected
            assert self.run(self.store.get_chunk_results(job_id, 0)) == (bytes([counts[0]]) if 0 in counts else None)

    @invariant()
    def check_listing_and_usage(self):
        for owner in OWNERS:
            expected_ids = [job_id for job_id, job in reversed(self.jobs.items()) if job.header["owner"] == owner]
            assert self.run(self.store.list_job_ids(owner)) == expected_ids
        usage = self.run(self.store.get_usage())
        assert usage[1:] == (sum(job.reserved_bytes for job in self.jobs.values()), CAPACITY_BYTES)
        # Redis removes the chunks of an expired job only when it would lease them.
        pending_chunk_count = sum(len(job.lease_expiry_times) for job in self.jobs.values())
        assert 0 <= usage.pending_chunk_count - pending_chunk_count <= self.expired_chunk_count


def check_against_model(create_machine):
    run_state_machine_as_test(create_machine, settings=settings(max_examples=20, stateful_step_count=25))


def test_memory_job_store_matches_model(monkeypatch):
    clock = types.SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr(memory_store, "time", clock)
    monkeypatch.setattr(memory_store, "LEASE_SECONDS", LEASE_SECONDS)

    def advance_clock(seconds):
        clock.seconds += seconds

    with asyncio.Runner() as runner:
        check_against_model(
            lambda: JobStoreMachine(runner.run, memory_store.MemoryJobStore(CAPACITY_BYTES, TTL_SECONDS), advance_clock)
        )


def test_redis_job_store_matches_model(tmp_path, monkeypatch):
    monkeypatch.setattr(redis_store, "LEASE_SECONDS", LEASE_SECONDS)
    with Cluster(tmp_path) as cluster, asyncio.Runner() as runner:
        cluster.start_redis()
        redis_client, clients = cluster.redis_client, AsyncClients(parse_broker_url(cluster.broker_url), 30)

        def advance_clock(seconds):
            """Redis's clock is fixed, so move every stored time back instead."""
            for key in set(redis_client.scan_iter()):
                if redis_client.type(key) == b"zset":
                    for member in redis_client.zrange(key, 0, -1):
                        redis_client.zincrby(key, -seconds, member)
                if (ttl_ms := redis_client.pttl(key)) > 0:
                    redis_client.pexpire(key, ttl_ms - 1000 * seconds)

        def create_machine():
            redis_client.flushall()
            store = redis_store.RedisJobStore(clients, CAPACITY_BYTES, TTL_SECONDS)
            return JobStoreMachine(runner.run, store, advance_clock)

        check_against_model(create_machine)
        runner.run(clients.aclose())
