import copy
import io
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import nstorm
from nstorm import hardware
from nstorm.kernels import dispatch
from nstorm.kernels.cpu import threads, vectors
from nstorm.kernels.cpu.fused import DeferredActivation, FusedLayer
from nstorm.kernels.dispatch import compute_fused_logits, select_backend


def compute_relative_error(actual, expected):
    actual, expected = (torch.cat([t.detach().flatten() for t in ts]) for ts in (actual, expected))
    return ((actual - expected).norm() / expected.norm()).item()


def to_arrays(tensors):
    return [tensor.detach().contiguous().numpy().copy() for tensor in tensors]


@pytest.fixture
def fused_calls(monkeypatch):
    """Report AVX2 as the CPU capability, and return the list of batches passed to the kernels."""
    calls = []
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(
        dispatch, "compute_fused_logits", lambda *a: calls.append(a[1]) or compute_fused_logits(*a)
    )
    return calls


@pytest.fixture(params=["one", "openmp", "pool"])
def threading_backend(request, monkeypatch):
    if request.param == "pool":
        monkeypatch.setattr(threads, "_GOMP_PARALLEL", None)
    torch.set_num_threads(1 if request.param == "one" else 3)
    yield
    torch.set_num_threads(1)


@given(
    size=st.tuples(st.integers(2, 11), st.integers(3, 26), st.integers(3, 26)),
    layer=st.sampled_from([(16, 16, 1), (16, 32, 2), (32, 32, 1), (32, 64, 2), (64, 64, 1)]),
    training=st.booleans(),
)
def test_layer_and_gradients_match_torch(size, layer, training):
    inputs, outputs, stride = layer
    torch.manual_seed(sum(size))
    model = nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
    ).train(training)
    for tensor in (*model[1].parameters(), model[1].running_mean, model[1].running_var):
        tensor.data.uniform_(0.5, 1.5)
    float64_model = copy.deepcopy(model).double()
    # Multiples of 1/64 are exact in float32, so both ReLUs zero the same elements.
    shapes = (*size, inputs), (2, inputs), (*size, inputs)
    z, norm, skip = operands = [
        (torch.randn(s) * 64).round().div(64).requires_grad_() for s in shapes
    ]

    fused = FusedLayer(*model, differentiable=True)
    activation, shortcut = fused.forward(DeferredActivation(*to_arrays(operands)), shortcut=True)
    out, out_norm, y = results = [
        torch.tensor(a, requires_grad=True) for a in (*activation[:2], shortcut)
    ]
    actual = out * out_norm[0] + out_norm[1], y
    x = (z * norm[0] + norm[1] + skip).relu().double()
    channel_padding = (outputs - inputs) // 2
    expected = (
        float64_model(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1),
        nn.functional.pad(x[:, ::stride, ::stride], (channel_padding, channel_padding)),
    )
    assert compute_relative_error(actual, expected) < 1e-5
    assert compute_relative_error(model.buffers(), float64_model.buffers()) < 1e-5
    weights = [torch.randn(t.shape) for t in actual]
    d_out, d_norm, d_y = to_arrays(torch.autograd.grad(actual, results, weights))
    for actual_gradient, expected_gradient in zip(
        map(
            torch.tensor,
            [*fused.backward(DeferredActivation(d_out, d_norm), d_y), *fused.gradients],
        ),
        torch.autograd.grad(expected, [*operands, *float64_model.parameters()], weights),
        strict=True,
    ):
        assert compute_relative_error([actual_gradient], [expected_gradient]) < 3e-5


def compute_median_error(compute_error):
    """Return the median of five trials: rounding can flip a ReLU and change a gradient by 1%."""
    return np.median([compute_error() for _ in range(5)])


@pytest.mark.parametrize("shape", [(3, 3, 17, 18), (1, 3, 16, 16)])
def test_network_matches_torch(shape, threading_backend):
    def compute_gradient_error():
        model = nstorm.resnet20()
        images = torch.randn(shape)
        weights = torch.randn(shape[0], 1)
        float64_model = copy.deepcopy(model).double()
        actual = compute_fused_logits(model, images)
        expected = float64_model(images.double())
        assert (actual - expected).abs().max() < 1e-4
        assert compute_relative_error(model.buffers(), float64_model.buffers()) < 1e-5
        actual.backward(weights)
        expected.backward(weights)
        return compute_relative_error(
            *([p.grad for p in network.parameters()] for network in (model, float64_model))
        )

    assert compute_median_error(compute_gradient_error) < 3e-5


def test_score_is_independent_of_batch(threading_backend):
    model = nstorm.resnet20().eval()
    images = torch.randn(9, 3, 20, 20)
    images[4, 0, 0, 0] = torch.nan
    batched = compute_fused_logits(model, images)
    individual = torch.cat([compute_fused_logits(model, image[None]) for image in images])
    assert batched.isnan().flatten().tolist() == [i == 4 for i in range(9)]
    torch.testing.assert_close(batched, individual, equal_nan=True)


def test_map_shards_propagates_exception(threading_backend):
    def kernel(shard):
        if 5 in shard[0]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threads.map_shards(kernel, [np.arange(6)])


def test_trainer_step_with_kernels_matches_float64(fused_calls):
    def compute_step_error():
        start = nstorm.resnet20()
        images = torch.randn(4, 3, 16, 16)
        steps = []
        for dtype in (torch.float32, torch.float64):
            model = copy.deepcopy(start).to(dtype)
            trainer = nstorm.AUCTrainer(
                model, "scgda", steps=2, positive_rate=0.5, precision="fp32", inner_optimiser="sgd"
            )
            trainer.step(images.to(dtype), torch.arange(4) % 2)
            trainer.scores(images.to(dtype))
            steps.append(list(map(torch.sub, model.parameters(), start.parameters())))
        return compute_relative_error(*steps)

    assert compute_median_error(compute_step_error) < 3e-5
    assert [len(batch) for batch in fused_calls] == [2, 2, 4] * 5


@pytest.mark.parametrize(
    ("flags", "bfloat16_for_resnet20", "bfloat16_for_other_model"),
    [("avx2", False, False), ("avx512_bf16", False, True), ("avx512_bf16 amx_bf16", True, True)],
)
def test_bfloat16_selection_follows_cpu_flags(
    flags, bfloat16_for_resnet20, bfloat16_for_other_model, fused_calls, monkeypatch
):
    monkeypatch.setattr(hardware, "_read_cpu_info", lambda key: flags)
    images = torch.randn(4, 3, 16, 16)
    labels = torch.arange(4) % 2
    dtypes = set()
    nstorm.AUCTrainer(nstorm.resnet20(), "ce", steps=1, positive_rate=0.5).step(images, labels)
    assert (not fused_calls) == bfloat16_for_resnet20

    other = nn.Sequential(nn.Conv2d(3, 1, 16), nn.Flatten())
    other.register_forward_hook(lambda model, inputs, output: dtypes.add(output.dtype))
    nstorm.AUCTrainer(other, "ce", steps=1, positive_rate=0.5).step(images, labels)
    assert (torch.bfloat16 in dtypes) == bfloat16_for_other_model


@pytest.mark.skipif(vectors.LANES == 8, reason="the other tests have run at this width")
def test_kernels_match_torch_at_avx2_width():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        __file__,
        "-k",
        "layer_and_gradients or network_matches",
    ]
    environment = os.environ | {"ATEN_CPU_CAPABILITY": "avx2"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout


@pytest.mark.parametrize(
    "modify",
    [
        lambda model: model.__setitem__(1, nn.GroupNorm(4, 16)),
        lambda model: setattr(model[3].body[0], "padding_mode", "reflect"),
        lambda model: nn.utils.parametrizations.weight_norm(model[0]),
        lambda model: model[4].register_forward_hook(lambda layer, inputs, output: 2 * output),
        lambda model: model.register_forward_pre_hook(lambda layer, inputs: 2 * inputs[0]),
    ],
)
def test_modified_network_falls_back_to_torch(modify, fused_calls):
    model = nstorm.resnet20().eval()
    images = torch.randn(2, 3, 16, 16)
    modify(model)
    assert torch.equal(select_backend(model)(images), model(images)) and not fused_calls


def test_unsupported_inputs_fall_back_to_torch(fused_calls):
    fused_model = select_backend(nstorm.resnet20().eval())
    images = torch.randn(2, 3, 16, 16)
    with torch.autocast("cpu", torch.bfloat16):
        fused_model(images)
    fused_model(images[:, :, :8])
    assert torch.autograd.grad(fused_model(images.requires_grad_()).sum(), images)[0].any()
    torch.export.save(program := torch.export.export(fused_model, (images.detach(),)), io.BytesIO())
    assert not fused_calls
    torch.testing.assert_close(fused_model(images.detach()), program.module()(images.detach()))
    assert len(fused_calls) == 1
