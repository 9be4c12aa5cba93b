"""Each Triton kernel against its plain twin in fp32, in values and gradients, at sizes that are no power of two."""

import pytest
import torch

from qgre.adapters.torch_engine import plain
from qgre.adapters.torch_engine.ops import CacheWrite, FourBit, Rotation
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


def check(backend, call, *inputs):
    """`call(ops, *inputs)` returns a tuple of tensors."""
    results = []
    for ops, dtype in ((backend.ops, backend.dtype), (plain, torch.float32)):
        leaves = [value.detach().to(dtype).requires_grad_() for value in inputs]
        outputs = call(ops, *[leaf.clone() for leaf in leaves])
        torch.manual_seed(1)
        sum((output.float() * torch.randn(output.shape, device=output.device)).sum() for output in outputs).backward()
        results.append([*outputs, *(leaf.grad for leaf in leaves)])
    for actual, expected in zip(*results, strict=True):
        assert relative_error(actual, expected) < bound(backend)


def test_add_norm(backend):
    weight, x = random(backend, 576), random(backend, 5, 576)
    check(backend, lambda ops, x, residual: ops.add_norm(x, residual, weight, 1e-6), x, random(backend, 5, 576))
    check(backend, lambda ops, x: ops.add_norm(x, None, weight, 1e-6), x)


def test_swiglu(backend):
    check(backend, lambda ops, gate_up: (ops.swiglu(gate_up),), random(backend, 3, 2 * 1100))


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


@pytest.mark.parametrize(("queries", "keys", "width", "lanes"), [(9, 3, 48, 3), (2, 1, 128, 2), (8, 8, 16, 3)])
def test_cached_attention_reads_only_each_rows_slots(backend, queries, keys, width, lanes):
    device = backend.device
    table = torch.randperm(900, device=device).view(3, 300).int()
    table[:, :5] = table[0, :5].clone()
    rows, lengths = torch.tensor([2, 0, 1][:lanes], device=device), torch.tensor([300, 7, 130][:lanes], device=device)
    cache = torch.full((2 * keys, 900, width), torch.nan, device=device, dtype=backend.dtype)
    for row, length in zip(rows, lengths, strict=True):
        cache[:, table[row, :length]] = random(backend, 2 * keys, int(length), width)
    qkv = random(backend, lanes, queries + 2 * keys, width)

    expected = []
    for lane, (row, length) in enumerate(zip(rows, lengths, strict=True)):
        key, value = cache[:, table[row, :length]].float().repeat_interleave(queries // keys, 0).chunk(2)
        expected.append(((qkv[lane, :queries, None].float() @ key.mT / width**0.5).softmax(-1) @ value).flatten())
    for ops in (backend.ops, plain):
        actual = ops.cached_attention(table, rows, lengths)(qkv, cache)
        assert relative_error(actual, torch.stack(expected)) < bound(backend)


@pytest.mark.parametrize("rows", [1, 19, 70])
def test_four_bit_products(backend, rows):
    device = backend.device
    packed = torch.randint(256, (40 * 320 // 2,), dtype=torch.uint8, device=device)
    matrix = FourBit(packed, torch.rand(200, device=device), torch.randn(16, device=device), 64, (40, 320))
    x, dense = random(backend, rows, 320), plain.dequantize(matrix, torch.float32)
    assert relative_error(backend.ops.dequantize(matrix, backend.dtype), dense) < bound(backend)
    assert relative_error(backend.ops.matmul(x, matrix), x.float() @ dense.T) < bound(backend)


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 24, 300), (5, 1000, 40), (16, 2048, 96), (17, 64, 64)])
def test_dense_products_alone_and_added_to_another(backend, rows, inputs, outputs):
    x, weight, onto = random(backend, rows, inputs), random(backend, outputs, inputs), random(backend, rows, outputs)
    expected = x.float() @ weight.float().T
    assert relative_error(backend.ops.matmul(x, weight), expected) < bound(backend)
    assert relative_error(backend.ops.matmul(x, weight, 30 * onto), expected + 30 * onto) < bound(backend)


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
