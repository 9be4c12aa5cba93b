"""The native scheduler: however rows join, pause and are preempted, each draws what it would have drawn alone."""

import pytest
import torch
from msgspec.structs import replace

from qgre.adapters.engines.native import capacity, decoder, rows
from qgre.adapters.engines.native.backbone import Backbone
from qgre.domain.episodes import RequestSeed, TurnRequest
from qgre.domain.records import Sampling
from qgre.domain.stopping import StopStrings
from tests.support.backends import CPU, CUDA_FP32, NATIVE, PLAIN, Replays, contexts, engine_on, frames_of

SAMPLING = Sampling(max_tokens=60, stop_token_ids=tuple(range(20, 40)), top_k=20, repetition_penalty=1.2)
STOP_STRINGS = StopStrings(("07", "31", "950"), lambda token_id: b"%02d" % (token_id % 100))
TURNS, TURN_TOKENS = 3, 11


@pytest.fixture(scope="module")
def engine(tiny):
    return engine_on(PLAIN, tiny(), SAMPLING)


@pytest.fixture
def scheduler(engine):
    yield engine.scheduler
    engine.scheduler.drain()
    engine.sampler.capacity._decoder, engine.sampler.capacity._thrift = None, 1


@pytest.fixture
def prefilled(monkeypatch):
    """The number of tokens in each prefill."""
    counts, packed = [], Backbone.packed
    monkeypatch.setattr(Backbone, "packed", lambda *args: counts.append(len(args[1].tokens)) or packed(*args))
    return counts


def first_turns(sampling=SAMPLING, count=6):
    return [
        TurnRequest(RequestSeed(1, row), context, sampling, TURN_TOKENS, 0, continues=True)
        for row, context in enumerate(contexts(count))
    ]


def play(scheduler, requests, delay=lambda row: 0):
    """Each episode's turns. Row r hears r % 3 tokens after a turn, and takes `delay(r)` steps before each."""
    due = [(delay(request.seed.row), request) for request in requests]
    turns, clock = {request.seed.row: [] for request in requests}, 0
    while any(len(each) < TURNS for each in turns.values()):
        for request in (request for time, request in due if time == clock):
            scheduler.add(request)
        clock += 1
        for output in scheduler.step():
            request, row = output.request, output.request.seed.row
            turns[row].append(output)
            context = request.context_ids + output.completion.token_ids + (100 + row,) * (row % 3)
            if len(turns[row]) < TURNS:
                due.append((clock + delay(row), replace(request, context_ids=context)))
            else:
                scheduler.release(request.seed)
    assert scheduler.drain() == []
    return [output for each in turns.values() for output in each]


def assert_each_drew_as_if_alone(scheduler, outputs):
    for output in outputs:
        scheduler.add(output.request)
        while not (ended := scheduler.step()):
            pass
        scheduler.drain()
        alone, together = ended[0].completion, output.completion
        assert (together.token_ids, together.finish_reason) == (alone.token_ids, alone.finish_reason)
        assert together.logprobs == pytest.approx(alone.logprobs, abs=1e-4)
        assert torch.equal(together.kept.sort().values, alone.kept.sort().values)


def test_the_engine_says_how_many_rows_it_decodes_at_once(engine):
    assert engine.decoding_rows == engine.sampler.capacity.rows == 256


@pytest.mark.parametrize("backend", NATIVE)
def test_sampler_and_trainer_agree_on_every_turn(backend, tiny):
    sampling = replace(SAMPLING, repetition_penalty=1.0)
    engine = engine_on(backend, tiny(), sampling)
    outputs = play(engine.scheduler, first_turns(sampling), delay=lambda row: row)
    frames = frames_of([each.request.context_ids for each in outputs], [each.completion for each in outputs])
    read = [logprob for reading in engine.logprobs.read(frames) for logprob in reading.logprobs]
    gaps = torch.tensor([logprob for frame in frames for logprob in frame.sampler_logprobs]) - torch.tensor(read)
    assert gaps.abs().max() < 1e-4 if backend.exact else gaps.abs().mean() < 0.08
    assert {each.completion.finish_reason for each in outputs} == {"stop", "length"}


@pytest.mark.parametrize("backend", [CPU, CUDA_FP32])
def test_neighbours_and_pauses_change_no_token(backend, tiny):
    scheduler = engine_on(backend, tiny(), SAMPLING).scheduler
    requests = first_turns(replace(SAMPLING, stop=STOP_STRINGS))
    assert_each_drew_as_if_alone(scheduler, play(scheduler, requests, delay=lambda row: 2 * row))


def test_a_later_turn_prefills_only_what_was_heard(scheduler, prefilled):
    play(scheduler, first_turns(), delay=lambda row: 0)
    assert sum(prefilled[1:]) == (TURNS - 1) * sum(row % 3 for row in range(6))


def test_others_decode_while_a_row_is_paused(scheduler):
    quick, slow = (replace(each, sampling=Sampling(60)) for each in first_turns(count=2))
    scheduler.add(replace(quick, max_tokens=1))
    scheduler.add(slow)
    ended = [[output.request.seed.row for output in scheduler.step()] for _ in range(TURN_TOKENS + 1)]
    assert ended == [[0], *[[]] * (TURN_TOKENS - 2), [1], []]


@pytest.mark.parametrize("late", [False, True], ids=["eager", "graphs"])
@pytest.mark.parametrize(("slots", "most_rows"), [(62, 256), (130, 256), (1000, 256), (1000, 4)])
def test_a_small_cache_and_late_looks_change_no_token(slots, most_rows, late, engine, scheduler, monkeypatch):
    requests = first_turns(replace(SAMPLING, stop=STOP_STRINGS))
    expected = play(scheduler, requests)
    monkeypatch.setattr(engine.sampler.capacity, "_decoder", None)
    monkeypatch.setattr(engine.sampler.capacity, "_graphs", late)
    monkeypatch.setattr(capacity, "plan_cache", lambda wanted, *_: (min(wanted, slots), False))
    monkeypatch.setattr(capacity, "MOST_ROWS", most_rows)
    monkeypatch.setattr(rows, "_FIRST_RESERVE", 2)
    monkeypatch.setattr(decoder, "Graphs", Replays)
    monkeypatch.setattr(decoder, "download", lambda tensor: tensor.clone().cpu)
    for cramped, roomy in zip(play(scheduler, requests, delay=lambda row: row % 2), expected, strict=True):
        assert cramped.completion.token_ids == roomy.completion.token_ids
        assert torch.equal(cramped.completion.kept.sort().values, roomy.completion.kept.sort().values)


@pytest.mark.parametrize("reserve", [2, 40])
def test_a_cache_that_is_small_enough_to_keep_changes_no_token(reserve, engine, scheduler, monkeypatch):
    requests = first_turns(replace(SAMPLING, max_tokens=200))
    expected = play(scheduler, requests)
    monkeypatch.setattr(engine.sampler.capacity, "_decoder", None)
    monkeypatch.setattr(capacity, "plan_cache", lambda wanted, *_: (wanted, wanted < 800))
    monkeypatch.setattr(rows, "_FIRST_RESERVE", reserve)
    monkeypatch.setattr("qgre.adapters.engines.native.scheduler._SPARE_SLOTS", 0)
    found = play(scheduler, requests)
    assert [each.completion.token_ids for each in found] == [each.completion.token_ids for each in expected]
    assert (engine.sampler.capacity._decoder is not None) == (reserve == 40)


def test_a_drained_turn_goes_on_as_it_would_have(scheduler):
    requests = [replace(each, sampling=Sampling(60), continues=False) for each in first_turns()]
    for request in requests:
        scheduler.add(request)
    whole = [output for _ in range(TURN_TOKENS) for output in scheduler.step()]
    for request in requests:
        scheduler.add(request)
    assert [output for _ in range(4) for output in scheduler.step()] == []
    for output in scheduler.drain():
        request, begun = output.request, output.completion
        assert (len(begun.token_ids), begun.finish_reason) == (4, "length")
        scheduler.add(replace(request, context_ids=request.context_ids + begun.token_ids, max_tokens=TURN_TOKENS - 4))
    rest = [output for _ in range(TURN_TOKENS) for output in scheduler.step()]
    assert [each.request.context_ids + each.completion.token_ids for each in rest] == [
        each.request.context_ids + each.completion.token_ids for each in whole
    ]


def test_an_earlier_and_larger_batch_changes_no_bit(engine, scheduler):
    """A resumed run has had no earlier batch."""
    fresh = play(scheduler, first_turns(), delay=lambda row: 3 * row)
    engine.sampler.generate(contexts(20), SAMPLING, 0)
    later = play(scheduler, first_turns(), delay=lambda row: 3 * row)
    assert [each.completion.logprobs for each in later] == [each.completion.logprobs for each in fresh]


def test_turns_that_sample_in_different_ways_take_turns(scheduler):
    requests = first_turns(count=4)
    requests[1::2] = [replace(each, sampling=replace(SAMPLING, top_k=3)) for each in requests[1::2]]
    assert [each.completion.kept.shape[1] for each in play(scheduler, requests)[::TURNS]] == [20, 3, 20, 3]


@pytest.mark.parametrize("failing", ["packed", "decode"])
def test_running_out_of_memory_costs_no_turn(failing, scheduler, monkeypatch):
    expected, calls, real = play(scheduler, first_turns()), [], getattr(Backbone, failing)

    def fails_once(*args):
        calls.append(1)
        if len(calls) == 3:
            raise torch.OutOfMemoryError
        return real(*args)

    monkeypatch.setattr(Backbone, failing, fails_once)
    after = play(scheduler, first_turns())
    assert len(calls) > 3
    assert [each.completion.token_ids for each in after] == [each.completion.token_ids for each in expected]
