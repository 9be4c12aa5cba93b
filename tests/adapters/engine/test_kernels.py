"""Each Triton kernel against its plain twin in fp32, in values and gradients, at sizes that are no power of two."""

import pytest
import torch

from qgre.adapters.engines.ops import reference as plain
from qgre.adapters.engines.ops.interface import (
    CacheWrite,
    DeltaState,
    DeltaWeights,
    FourBit,
    Linear,
    Picked,
    Progress,
    Rotation,
    Sandwich,
    Segments,
    Stream,
)
from qgre.adapters.engines.ops.picking import draw_uniforms, pick
from qgre.adapters.engines.ops.reference.layers import ACTIVATIONS
from qgre.domain.records import Sampling
from tests.support.backends import KERNELS, relative_error

pytestmark = pytest.mark.parametrize("backend", KERNELS)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random(backend, *shape):
    return torch.randn(shape, device=backend.device).to(backend.dtype)


def bound(backend):
    return 2e-5 if backend.exact else 1e-2


def check(backend, call, *inputs, looser=1):
    """`call(ops, *inputs)` returns a tuple of tensors."""
    results = []
    for ops, dtype in ((backend.ops, backend.dtype), (plain, torch.float32)):
        leaves = [value.detach().to(dtype).requires_grad_() for value in inputs]
        outputs = call(ops, *[leaf.clone() for leaf in leaves])
        torch.manual_seed(1)
        sum((output.float() * torch.randn(output.shape, device=output.device)).sum() for output in outputs).backward()
        results.append([*outputs, *(leaf.grad for leaf in leaves)])
    for actual, expected in zip(*results, strict=True):
        assert relative_error(actual, expected) < looser * bound(backend)


def test_add_norm(backend):
    weight, x = random(backend, 576), random(backend, 5, 576)
    check(backend, lambda ops, x, residual: ops.add_norm(x, residual, weight, 1e-6), x, random(backend, 5, 576))
    check(backend, lambda ops, x: ops.add_norm(x, None, weight, 1e-6), x)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_glu(backend, activation):
    check(backend, lambda ops, gate_up: (ops.glu(gate_up, activation),), random(backend, 3, 2 * 1100))


def test_sum_rows(backend):
    x, listed = random(backend, 70, 1100), torch.randperm(70, device=backend.device)
    expected = torch.stack([x[rows].float().sum(0) for rows in listed.split([1, 0, 66, 3])])
    for ops in (backend.ops, plain):
        actual = ops.sum_rows(x, listed, torch.tensor([0, 1, 1, 67, 70], device=backend.device))
        assert relative_error(actual, expected) < bound(backend)


@pytest.mark.parametrize("normed", [False, True])
def test_rotate_and_its_cache_write(backend, normed):
    angles = torch.randn(4, 24, device=backend.device)
    rotation = Rotation(angles.cos(), angles.sin(), 9, 1e-6)
    gains, qkv = random(backend, 12, 48) if normed else None, random(backend, 4, 15, 48)
    check(backend, lambda ops, qkv: (ops.rotate(qkv, rotation, gains, None),), qkv)

    cache, slots = qkv.new_zeros(6, 11, 48), torch.tensor([7, 2, 10, 3], device=backend.device)
    rotated = backend.ops.rotate(qkv, rotation, gains, CacheWrite(cache, slots))
    assert torch.equal(cache[:, slots].transpose(0, 1), rotated[:, 9:])
    assert cache.count_nonzero() == rotated[:, 9:].count_nonzero()


@pytest.mark.parametrize(
    ("queries", "keys", "width", "lengths", "normed"),
    [(9, 3, 48, [300, 7, 130], True), (2, 1, 128, [300, 1], True), (8, 8, 16, [2, 17, 130], False)],
)
def test_cached_attention_stores_the_new_token_and_reads_only_each_rows_slots(
    backend, queries, keys, width, lengths, normed
):
    device = backend.device
    table = torch.randperm(900, device=device).view(3, 300).int()
    rows, lengths = torch.tensor([2, 0, 1][: len(lengths)], device=device), torch.tensor(lengths, device=device)
    shared = min(5, int(lengths.min()) - 1)
    table[:, :shared] = table[0, :shared].clone()
    before = torch.full((2 * keys, 900, width), torch.nan, device=device, dtype=backend.dtype)
    for row, length in zip(rows, lengths, strict=True):
        before[:, table[row, : length - 1]] = random(backend, 2 * keys, int(length) - 1, width)
    qkv = random(backend, len(rows), queries + 2 * keys, width)
    gains = random(backend, queries + keys, width) if normed else None
    angles = torch.randn(300, width // 2, device=device)

    after, own = before.clone(), angles[lengths - 1]
    write = CacheWrite(after, table[rows, lengths - 1].long())
    turned = plain.rotate(qkv, Rotation(own.cos(), own.sin(), queries, 1e-6), gains, write).float()
    expected = []
    for lane, (row, length) in enumerate(zip(rows, lengths, strict=True)):
        key, value = after[:, table[row, :length]].float().repeat_interleave(queries // keys, 0).chunk(2)
        expected.append(((turned[lane, :queries, None] @ key.mT / width**0.5).softmax(-1) @ value).flatten())
    for ops in (backend.ops, plain):
        cache, rotations = before.clone(), Rotation(angles.cos(), angles.sin(), queries, 1e-6)
        actual = ops.cached_attention(table, rows, lengths, rotations, width**-0.5, None)(qkv, gains, cache)
        assert relative_error(actual, torch.stack(expected)) < bound(backend) * (1 if backend.exact else 2)
        torch.testing.assert_close(cache, after, equal_nan=True)


@pytest.mark.parametrize("width", [64, 128])
def test_cached_attention_on_a_crowded_card(backend, width):
    device = backend.device
    lanes, keys = (2, 13) if device == "cpu" else (64, 32)
    table = 1 + torch.randperm(lanes * 140, device=device).view(lanes, 140).int()
    angles = torch.randn(140, width // 2, device=device)
    rows, lengths = torch.arange(lanes, device=device), torch.linspace(140, 1, lanes, device=device).long()
    qkv, before = random(backend, lanes, 3 * keys, width), random(backend, 2 * keys, lanes * 140 + 1, width)
    rotations = Rotation(angles.cos(), angles.sin(), keys, 1e-6)
    ours, theirs = (
        ops.cached_attention(table, rows, lengths, rotations, 0.1, None)(qkv, None, before.clone())
        for ops in (backend.ops, plain)
    )
    assert relative_error(ours, theirs) < 2 * bound(backend)


OTHER_HEADS = pytest.mark.parametrize(
    ("heads", "normed", "pairs", "window"),
    [(5, 5, 24, 20), (3, 3, 24, 20), (3, 3, 24, None), (5, 4, 6, None)],
    ids=["normed-values", "borrowed-window", "borrowed", "partial"],
)


@OTHER_HEADS
def test_rotate_for_other_families(backend, heads, normed, pairs, window):
    angles, gains = torch.randn(2, pairs, device=backend.device), random(backend, normed, 48).float()
    rotation = Rotation(angles.cos(), angles.sin(), 3, 1e-6)
    check(backend, lambda ops, qkv: (ops.rotate(qkv, rotation, gains, None),), random(backend, 2, heads, 48))
    if heads > 3:
        cache, slots = random(backend, 2, 5, 48), torch.tensor([4, 1], device=backend.device)
        rotated = backend.ops.rotate(random(backend, 2, heads, 48), rotation, gains, CacheWrite(cache, slots))
        assert torch.equal(cache[:, slots].transpose(0, 1), rotated[:, 3:])


@OTHER_HEADS
@pytest.mark.parametrize("lengths", [[70], [20, 21, 0]], ids=["split", "whole"])
def test_cached_attention_for_other_families(backend, heads, normed, pairs, window, lengths):
    device, live = backend.device, sum(map(bool, lengths))
    table, angles = 1 + torch.randperm(210, device=device).view(3, 70).int(), torch.randn(70, pairs, device=device)
    rows, lengths = torch.arange(len(lengths), device=device), torch.tensor(lengths, device=device)
    qkv, gains, before = random(backend, len(rows), heads, 48), random(backend, normed, 48), random(backend, 2, 211, 48)
    results = []
    for ops in (backend.ops, plain):
        cache, rotations = before.clone(), Rotation(angles.cos(), angles.sin(), 3, 1e-6)
        out = ops.cached_attention(table, rows, lengths, rotations, 0.2, window)(qkv, gains, cache)
        results.append((out[:live], cache[:, 1:]))
    for actual, expected in zip(*results, strict=True):
        assert relative_error(actual, expected) < 2 * bound(backend)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("merged", [False, True])
def test_a_normed_output_joins_the_stream(backend, last, merged):
    x, residual, weight = random(backend, 3, 40), random(backend, 3, 72), random(backend, 72, 40)
    norms = Sandwich(random(backend, 72), *((random(backend, 1), random(backend, 72)) if last else (None, None)))
    summed = residual + plain.add_norm(x.float() @ weight.float().T, None, norms.after, 1e-6)[0]
    expected = plain.add_norm(summed * norms.scale, None, norms.gain, 1e-6) if last else (summed, summed)
    stream = backend.ops.fused.write_normed(
        Stream(x, residual), x, Linear(weight.half() if merged else weight), norms, 1e-6
    )
    for actual, wanted in zip(stream[:2], expected, strict=True):
        assert relative_error(actual, wanted) < max(2e-3 * merged, bound(backend))


def test_convolve(backend):
    taps = random(backend, 300, 4)
    check(backend, lambda ops, x: (ops.convolve(x, taps),), random(backend, 19, 300))


@pytest.mark.parametrize(
    ("lengths", "key_width", "value_width", "alike"),
    [([19, 1], 24, 20, False), pytest.param([70, 16, 33], 128, 72, True, marks=pytest.mark.long)],
)
def test_the_delta_rule(backend, lengths, key_width, value_width, alike):
    """Keys that are nearly alike, as a repeated token's are, make each chunk's system its hardest."""
    tokens, bounds = sum(lengths), torch.tensor([0, *lengths], device=backend.device).cumsum(0).int()
    qkv = random(backend, tokens + 3 * len(lengths), 2 * key_width + 2 * value_width)
    qkv[:, key_width : 2 * key_width] += 5 * alike

    def rule(ops, qkv, strength, step, memory):
        scalars = (strength.float() + 3 * alike).sigmoid(), -0.05 * step.float().exp()
        return ops.delta_rule(qkv, *scalars, Segments(lengths, bounds, 3), memory.float())

    memory = random(backend, len(lengths), 2, key_width, value_width)
    check(backend, rule, qkv, random(backend, tokens, 2), random(backend, tokens, 2), memory, looser=3)


@pytest.mark.long
def test_the_delta_rule_in_16_bits(backend):
    """They have larger tiles, and the interpreter multiplies float16 though not bfloat16."""
    test_the_delta_rule(backend._replace(dtype=torch.float16), [70, 33], 128, 128, alike=True)


def test_a_delta_step_moves_only_the_rows_that_go_on(backend):
    device = backend.device
    rate = -torch.rand(4, device=device)
    weights = DeltaWeights(random(backend, 176, 4), rate, random(backend, 4), random(backend, 20), 24, 1e-6)
    before = DeltaState(random(backend, 4, 4, 24, 20).float(), random(backend, 4, 4, 176))
    x, rows, lengths = random(backend, 3, 264), *torch.tensor([[3, 1, 0], [1, 0, 7]], device=device)
    x[0, -1] = 100
    results = []
    for ops in (backend.ops, plain):
        state = DeltaState(*map(torch.clone, before))
        results.append((ops.delta_step(x, weights, state, rows, lengths), *state))
        assert all(torch.equal(now[1:3], then[1:3]) for now, then in zip(state, before, strict=True))
    for actual, expected in zip(*results, strict=True):
        assert relative_error(actual, expected) < bound(backend)


def four_bit(backend, outputs, inputs, group=64):
    packed = torch.randint(256, (outputs * inputs // 2,), dtype=torch.uint8, device=backend.device)
    scales = torch.rand(outputs * inputs // group, device=backend.device) / inputs**0.5
    return FourBit(packed, scales, tuple(torch.randn(16).tolist()), group, (outputs, inputs))


@pytest.mark.parametrize(("rows", "inputs", "group"), [(1, 320, 64), (19, 768, 256), (2, 96, 32), (70, 320, 64)])
def test_four_bit_products(backend, rows, inputs, group):
    matrix = four_bit(backend, 40, inputs, group)
    x, dense = random(backend, rows, inputs), plain.dequantize(matrix, torch.float32)
    assert relative_error(backend.ops.dequantize(matrix, backend.dtype), dense) < bound(backend)
    expected, onto = x.float() @ dense.T, random(backend, rows, 40)
    assert relative_error(backend.ops.matmul(x, matrix), expected) < bound(backend)
    assert relative_error(backend.ops.matmul(x, matrix, onto.clone()), expected + onto) < bound(backend)


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(1, 24, 300), (5, 1000, 40), (16, 2048, 96), (17, 64, 64), (70, 64, 64)]
)
def test_dense_products_alone_and_added_to_another(backend, rows, inputs, outputs):
    x, weight, onto = random(backend, rows, inputs), random(backend, outputs, inputs), random(backend, rows, outputs)
    expected = x.float() @ weight.float().T
    assert relative_error(backend.ops.matmul(x, weight), expected) < bound(backend)
    assert relative_error(backend.ops.matmul(x, weight, 30 * onto), expected + 30 * onto) < bound(backend)


@pytest.mark.parametrize(
    ("rows", "width", "inner", "ranks", "tiles"),
    [
        (3, 72, 72, 0, "small"),
        (40, 72, 200, 0, "large"),
        (5, 128, 200, 0, "large"),
        (5, 72, 72, 6, "large"),
        (19, 64, 320, 136, "4-bit"),
        (3, 64, 64, 6, "4-bit"),
    ],
)
def test_fused_products_are_a_residual_sum_a_norm_and_a_glu(backend, rows, width, inner, ranks, tiles, monkeypatch):
    """Tiles follow from a matrix's size and the card's, so both are made to look like others."""
    if tiles != "small":
        monkeypatch.setattr("qgre.adapters.engines.ops.triton.tiles._SMALL_BYTES", 0)
        monkeypatch.setattr(
            "qgre.adapters.engines.ops.triton.overlap.processors", lambda device: 4 if rows == 5 else 132
        )

    def layer(x, outputs):
        """Its parts for an input, and its output for the same input scaled."""
        inputs = x.shape[1]
        weight = dense = random(backend, outputs, inputs) / inputs**0.5
        if tiles == "4-bit":
            weight = four_bit(backend, outputs, inputs)
            dense = plain.dequantize(weight, torch.float32)
        if not ranks and rows > 16:
            return Linear(weight), lambda normed: normed @ dense.float().T
        bias, a, b = random(backend, outputs), random(backend, ranks, inputs), random(backend, outputs, ranks)
        b /= (inputs * ranks) ** 0.5
        linear = Linear(weight, bias, a, b) if ranks else Linear(weight, bias)
        return linear, lambda normed: normed @ (dense.float() + b.float() @ a.float()).T + bias

    x, residual, gain = random(backend, rows, inner), 30 * random(backend, rows, width), random(backend, width)
    down, apply_down = layer(x, width)
    normed, summed = plain.add_norm(apply_down(x.float()), residual.float(), gain, 1e-6)
    stream = backend.ops.fused.write(Stream(residual, residual), x, down, gain)
    assert relative_error(stream.residual, summed) < bound(backend)
    up, apply_up = layer(stream.gained, 2 * inner)
    assert relative_error(backend.ops.fused.read(stream, up, 1e-6), apply_up(normed)) < bound(backend)
    activation = "silu" if ranks else "gelu_pytorch_tanh"
    gated = backend.ops.fused.read(stream, up, 1e-6, gated=activation)
    assert relative_error(gated, plain.glu(apply_up(normed), activation)) < bound(backend)


@pytest.mark.parametrize(("rows", "size"), [(3, 1e-3), (3, 1e5), (20, 1.0), (70, 1e5)])
def test_float16_weights_take_activations_beyond_float16s_range(backend, rows, size):
    down, up = (random(backend, *shape).half() / 10 for shape in ((72, 100), (200, 72)))
    x, residual, gain = size * random(backend, rows, 100), size * random(backend, rows, 72), random(backend, 72) / 4
    tolerance, product = max(2e-3, bound(backend)), x.float() @ down.float().T
    for ops in (backend.ops, plain):
        assert relative_error(ops.matmul(x, down), product) < tolerance
    normed, summed = plain.add_norm(product, residual.float(), gain, 1e-12)
    stream = backend.ops.fused.write(Stream(residual, residual), x, Linear(down), gain)
    assert relative_error(stream.residual, summed) < tolerance
    assert relative_error(backend.ops.fused.read(stream, Linear(up), 1e-12), normed @ up.float().T) < tolerance
    inner = backend.ops.fused.read(stream, Linear(up), 1e-12, gated="silu")
    stream = backend.ops.fused.write(Stream(residual, torch.zeros_like(residual)), inner, Linear(down), gain)
    assert relative_error(stream.residual, plain.glu(normed @ up.float().T, "silu") @ down.float().T) < 2 * tolerance


@pytest.mark.parametrize("size", [0.0, 3e-6, 1e-2])
def test_a_merge_keeps_an_update_that_is_smaller_than_the_last_bit(backend, size):
    base = (0.1 * random(backend, 250, 500)).bfloat16().to(backend.dtype)
    a, b = random(backend, 40, 500) / 40**0.5, size * random(backend, 250, 40)
    update = b.double() @ a.double()
    for ops in (backend.ops, plain):
        merged, again = (torch.empty_like(base, dtype=torch.float16) for _ in range(2))
        ops.merge(base, a, b, merged)
        ops.merge(base, a, b, again)
        assert torch.equal(merged, again)
        exact, stored = base.double() + update, merged.double() - base.double()
        assert ((merged - exact).abs() <= exact.abs() / 1024 + 1e-7).all()
        if size:
            assert float((stored * update).sum() / update.square().sum()) == pytest.approx(1, abs=0.05)
        else:
            assert torch.equal(merged, base.half())


@pytest.mark.parametrize(("vocabulary", "k"), [(7, 7), (333, 1), (9001, 20), (20_000, 64)])
def test_top_k_is_exact_with_ties_and_with_all_of_the_best_in_one_column(backend, vocabulary, k):
    logits = random(backend, 3, vocabulary).float()
    logits[1] = logits[1].round()
    logits[2, 5::2048] += 10
    values, ids = backend.ops.top_k(logits, k)
    assert torch.equal(values, logits.topk(k).values) and torch.equal(logits.gather(1, ids), values)
    assert all(len(set(row)) == k for row in ids.tolist())


@pytest.mark.parametrize(
    "filters",
    [
        {"top_k": 1},
        {"top_k": 100},
        {"top_k": 10**6},
        {"top_p": 0.8},
        {"top_p": 1e-06},
        {"min_p": 0.05},
        {"top_k": 300, "top_p": 0.9, "min_p": 0.01},
    ],
    ids=str,
)
def test_cutoffs_keep_the_same_tokens(backend, filters):
    logits, sampling = 3 * random(backend, 3, 9001), Sampling(1, temperature=0.7, **filters)
    actual, expected = (logits >= ops.cutoffs(logits, sampling)[:, None] for ops in (backend.ops, plain))
    assert torch.equal(actual, expected)


@pytest.mark.parametrize("truncated", [False, True])
@pytest.mark.parametrize("vocabulary", [333, 9001])
def test_token_stats(backend, vocabulary, truncated):
    logits = 3 * random(backend, 4, vocabulary)
    targets = torch.tensor([0, vocabulary - 1, 17, int(logits[3].argmax())], device=backend.device)
    cutoffs = plain.cutoffs(logits, Sampling(1, top_p=0.8)) if truncated else None
    check(backend, lambda ops, logits: ops.token_stats(logits, targets, cutoffs, 0.7), logits)


@pytest.mark.parametrize("vocabulary", [200, 9001])
@pytest.mark.parametrize(
    "filters", [{}, {"min_p": 0.05}, {"top_k": 1}, {"top_k": 20, "top_p": 0.8}, {"top_k": 32, "min_p": 0.2}], ids=str
)
def test_the_same_numbers_draw_the_same_tokens(backend, vocabulary, filters):
    logits, sampling = 3 * torch.randn(6, vocabulary, device=backend.device), Sampling(1, temperature=0.7, **filters)
    uniforms = draw_uniforms(6, 1, 0, logits.device)[:, 0]
    uniforms[0], uniforms[1] = 0, 1 - 2**-24
    logits[1, -1] = logits[1].max() - 0.1
    actual, expected = (pick(logits, uniforms, sampling, ops) for ops in (backend.ops, plain))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("filters", [{}, {"top_k": 20}], ids=str)
def test_logits_that_are_not_numbers_still_draw_a_token_of_the_vocabulary(backend, filters):
    logits = torch.full((2, 333), torch.nan, device=backend.device)
    picked = pick(logits, torch.rand(2, 2, device=backend.device), Sampling(1, **filters), backend.ops)
    assert all(0 <= token < 333 for token in picked.tokens.tolist()) and not picked.logprobs.isfinite().any()


@pytest.mark.parametrize(("lanes", "width"), [(5, 0), (9, 3)])
def test_a_step_opens_and_closes_alike(backend, lanes, width):
    def integers(high, *shape, dtype=torch.int64):
        return torch.randint(high, shape, device=backend.device, dtype=dtype)

    def floats(*shape):
        return torch.rand(shape, device=backend.device)

    start = Progress(
        *(integers(99, 12, 16, dtype=torch.int32), integers(99), integers(3, 12, 4), floats(12, 7, 2), integers(2, 9)),
        *(integers(9, 12, 7), floats(12, 7), integers(9, 12, 7, width, dtype=torch.int32)),
    )
    rows = torch.randperm(12, device=backend.device)[:lanes]
    picked = Picked(integers(9, lanes), floats(lanes), integers(9, lanes, width) if width else None)
    results = []
    for ops in (backend.ops, plain):
        progress = Progress(*map(torch.clone, start))
        results.append((ops.open_step(progress, rows), progress))
        ops.close_step(progress, rows, picked)
    torch.testing.assert_close(*results, atol=0, rtol=0)
    assert 0 < results[0][1].used - start.used < lanes
