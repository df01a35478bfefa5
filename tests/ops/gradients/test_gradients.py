"""First and second derivatives in float64, against finite differences, and the first against PyTorch's too."""

import modelrun
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from exporting import converted, exported

INDEX = torch.tensor([2, 0, 2])
MASK = torch.tensor([[True, False, True, True], [False, True, True, False], [True, True, False, False]])


def signed(*sizes):
    return torch.randn(sizes, dtype=torch.float64, generator=torch.Generator().manual_seed(sum(sizes) + len(sizes)))


A, B, ROW = signed(3, 4), signed(2, 3, 4)[1].clone(), signed(4)
POSITIVE, UNIT = A.abs() + 0.5, A.tanh() * 0.9
IMAGE, SIGNAL, VOLUME = signed(2, 4, 5, 6), signed(2, 4, 7), signed(1, 2, 4, 4, 5)
QKV = signed(2, 2, 3, 4), signed(2, 2, 5, 4), signed(2, 2, 5, 3)


def written_through_a_view(x, row):
    y = x * 2
    y[1] = row
    y[:, 1:3].mul_(x[:, :2])
    return y.relu_()


def case(function, *inputs, name=None):
    return pytest.param(function, inputs, id=name or function.__name__)


def cases(*inputs, **functions):
    return [case(function, *inputs, name=name) for name, function in functions.items()]


def wrapped(builtin):
    """The tracer wants a Python function."""
    return lambda *inputs: builtin(*inputs)


def named(module, names, *inputs):
    return [case(wrapped(getattr(module, name)), *inputs, name=name) for name in names.split()]


CASES = [
    *named(torch, "neg abs exp exp2 expm1 sin cos tan sinh cosh tanh atan asinh sigmoid erf erfc square frac floor", A),
    *named(torch, "log log2 log10 log1p sqrt rsqrt reciprocal", POSITIVE),
    *named(torch, "asin acos atanh", UNIT),
    *named(F, "relu relu6 elu selu celu gelu silu mish softplus leaky_relu hardtanh hardswish hardsigmoid", A * 3),
    *named(F, "logsigmoid softshrink hardshrink glu normalize softsign tanhshrink", A),
    *named(torch, "add sub mul div maximum minimum atan2 hypot logaddexp remainder fmod", A, ROW),
    *named(torch, "sum mean prod max min var std norm trace tril triu diag flatten t clone", A),
    *named(torch, "dot outer", ROW, ROW.flip(0)),
    *named(torch, "cdist", A, B),
    *named(F, "pairwise_distance cosine_similarity", A, B),
    case(written_through_a_view, A, ROW),
    *named(torch.linalg, "inv det matrix_exp pinv", signed(3, 3)),
    *named(F, "mse_loss smooth_l1_loss binary_cross_entropy_with_logits", A, B),
    case(
        lambda x: sum((each**2).sum(0)[:3] * each[0, ..., :1] ** 2 for each in torch.linalg.svd(x, False)[::2]),
        A,
        name="svd",
    ),
    case(lambda x: torch.linalg.eigh(x @ x.T)[1] ** 2 + torch.linalg.eigvalsh(x @ x.T), A, name="eigh"),
    case(lambda a, b: torch.linalg.solve(a, b), signed(3, 3), A, name="solve"),
    case(lambda x: torch.linalg.cholesky(x @ x.T), A, name="cholesky"),
    case(lambda x: torch.fft.irfft(torch.fft.rfft(x) ** 2).abs() + torch.fft.fft(x).angle()[:, 1:2], A, name="fft"),
    case(lambda x, grid: F.grid_sample(x, grid, align_corners=False), IMAGE, signed(2, 3, 2, 2) / 2, name="grid"),
    case(lambda x: x.cumprod(1) + x.logcumsumexp(0) + x.cummax(1)[0], A, name="scans"),
    case(lambda x: torch.zeros(3, 4).double().as_strided_scatter(x[:2, :2], (2, 2), (1, 4)) * x, A, name="strided"),
    case(lambda x, y: torch.tensordot(x, y, ([0, 2], [0, 1])), signed(3, 5, 4), A, name="tensordot"),
    case(
        lambda *x: torch.einsum("ea,eb,abc,e->ec", *x),
        signed(20, 3),
        signed(20, 4),
        signed(3, 4, 2),
        signed(20),
        name="four",
    ),
    *cases(
        POSITIVE,
        B,
        power=lambda x, y: x**y + x**2.5 + 2**y,
        scalars=lambda x, y: 3 - x / 2 + 1 / x + torch.add(x, y, alpha=3),
        where=lambda x, y: torch.where(MASK, x, y).masked_fill(~MASK[0], 2),
        clamp=lambda x, y: y.clamp(-0.5, 0.5) + y.clamp(min=x - 1),
        lerp=lambda x, y: torch.lerp(x, y, x) + torch.addcmul(x, x, y, value=2) + torch.addcdiv(y, y, x),
        cat=lambda x, y: torch.cat([x, y, x], 1),
        stack=lambda x, y: torch.stack([x, y], -1),
        index_add=lambda x, y: x.index_add(0, INDEX, y),
        index_put=lambda x, y: x.index_put((INDEX,), y, accumulate=True),
        scatter_add=lambda x, y: x.scatter_add(0, INDEX[:, None].expand(3, 4), y),
        products=lambda x, y: torch.addmm(x[:, :3], x, y.T, beta=2, alpha=3) + (x @ y[0]),
        einsum=lambda x, y: torch.einsum("ij,kj->ki", x, y),
        cross=lambda x, y: torch.linalg.cross(x[:, :3], y[:, 1:]),
    ),
    *cases(
        A,
        tanh_gelu=lambda x: F.gelu(x, approximate="tanh"),
        along=lambda x: x.sum(0) + x.mean(0, keepdim=True) + x.amax(0) + x.max(0)[0] + x.prod(0) + x.logsumexp(0),
        moments=lambda x: x.var(1, correction=0) + x.std(1) + x.norm(p=3, dim=1) + x.norm(p=1, dim=1),
        ordered=lambda x: x.sort(1)[0].cumsum(1)[:, 1:3] + x.topk(2)[0],
        softmax=lambda x: x.softmax(0) + x.log_softmax(1),
        views=lambda x: x.view(2, 6).permute(1, 0)[1::2].reshape(-1).unsqueeze(0).expand(2, -1),
        overlapping=lambda x: x.unfold(1, 2, 1),
        pieces=lambda x: x.split([1, 3], 1)[1] * x.unbind(1)[0][:, None] + x.diagonal(),
        indexing=lambda x: x[INDEX] + x[:, INDEX].sum() + x.index_select(0, INDEX) + x[MASK].sum(),
        gather=lambda x: x.gather(1, INDEX[:, None]) + F.embedding(INDEX, x),
        rearranged=lambda x: x.flip(0).roll(1, 1).repeat(2, 1).repeat_interleave(2, 1),
    ),
    case(lambda a, b: a @ b, signed(2, 1, 3, 4), signed(3, 4, 2), name="batched matmul"),
    case(lambda x, w, b: F.linear(x, w, b), signed(2, 5, 4), A, signed(3), name="linear"),
    *cases(
        IMAGE,
        signed(4, 2, 3, 2),
        ROW,
        conv2d=lambda x, w, b: F.conv2d(x, w, b, stride=2, padding=(1, 2), dilation=(1, 2), groups=2),
        same=lambda x, w, b: F.conv2d(x, w, b, padding="same", groups=2),
        transposed=lambda x, w, b: F.conv_transpose2d(x, w, b, stride=2, padding=1, output_padding=1, groups=2),
    ),
    case(lambda x, w: F.conv1d(x, w, stride=3), SIGNAL, signed(3, 4, 2), name="conv1d"),
    case(lambda x, w: F.conv3d(x, w, padding=1), VOLUME, signed(2, 2, 2, 3, 2), name="conv3d"),
    *cases(
        IMAGE,
        max_pool=lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        avg_pool=lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        adaptive=lambda x: F.adaptive_avg_pool2d(x, (2, 4)) + F.adaptive_max_pool2d(x, (2, 4)),
        resize=lambda x: F.interpolate(x, (7, 4), mode="bilinear") + F.interpolate(x, (7, 4)),
        pad=lambda x: F.pad(x, (1, 2, 0, 1), value=3) + F.pad(x, (2, 1, 1, 0), mode="reflect"),
        shuffle=lambda x: F.unfold(F.pixel_shuffle(x, 2), 3),
    ),
    case(lambda x: F.avg_pool1d(x, 2) + F.max_pool1d(x, 2), SIGNAL, name="pool1d"),
    case(lambda x: F.avg_pool3d(x, 2) + F.max_pool3d(x, 2), VOLUME, name="pool3d"),
    *cases(
        IMAGE,
        ROW,
        ROW.flip(0),
        batch_norm=lambda x, w, b: F.batch_norm(x, A[0], POSITIVE[0], w, b),
        group_norm=lambda x, w, b: F.group_norm(x, 2, w, b),
        instance_norm=lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
        layer_norm=lambda x, w, b: F.layer_norm(x.transpose(1, 3), (4,), w, b),
        rms_norm=lambda x, w, b: F.rms_norm(x.transpose(1, 3), (4,), w, 1e-6) + b,
        prelu=lambda x, w, b: F.prelu(x, w * b),
    ),
    *cases(
        *QKV,
        attention=lambda q, k, v: F.scaled_dot_product_attention(q, k, v),
        causal=lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.3),
        grouped_heads=lambda q, k, v: F.scaled_dot_product_attention(q, k[:, :1], v[:, :1], enable_gqa=True),
    ),
    case(lambda q, k, v, mask: F.scaled_dot_product_attention(q, k, v, mask), *QKV, signed(3, 5), name="masked"),
]


def leaves(*arrays):
    return [modelrun.Tensor(np.array(array)).requires_grad_() for array in arrays]


def traced(function, *inputs):
    return modelrun.load(converted(torch.jit.trace(function, inputs, check_trace=False)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("function", "inputs"), CASES)
def test_gradient(function, inputs):
    module = traced(function, *inputs)
    ours = leaves(*(x.numpy() for x in inputs))
    result = module(*ours)
    random = np.random.default_rng(0)
    seed = random.standard_normal(result.shape)
    gradients = modelrun.grad([result], ours, [seed], create_graph=True)

    theirs = [x.clone().requires_grad_() for x in inputs]
    expected = torch.autograd.grad(function(*theirs), theirs, torch.tensor(seed))
    steps = [1e-6 * random.standard_normal(x.shape) for x in inputs]
    for index, (gradient, step) in enumerate(zip(map(np.array, gradients), steps, strict=True)):
        np.testing.assert_allclose(gradient, expected[index].numpy(), rtol=1e-7, atol=1e-7)
        after, before = (
            module(*(x.numpy() + (sign * step if place == index else 0) for place, x in enumerate(inputs)))
            for sign in (1, -1)
        )
        np.testing.assert_allclose((gradient * step).sum(), (seed * (after - before)).sum() / 2, rtol=1e-5, atol=1e-12)

    def gradients_at(sign):
        moved = leaves(*(x.numpy() + sign * step for x, step in zip(inputs, steps, strict=True)))
        return modelrun.grad([module(*moved)], moved, [seed])

    curvatures = modelrun.grad(gradients, ours, steps, allow_unused=True)
    for curvature, after, before in zip(curvatures, gradients_at(1), gradients_at(-1), strict=True):
        np.testing.assert_allclose(0 if curvature is None else curvature, (after - before) / 2, rtol=1e-4, atol=1e-10)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("roi_align", (-1, False)),
        ("roi_align", (2, True)),
        ("ps_roi_align", (2,)),
        ("roi_pool", ()),
    ],
)
def test_regions_of_interest(name, options):
    images = signed(2, 12, 7, 9).requires_grad_()
    regions = torch.tensor([[1, 0.5, 1, 13, 9], [0, 4, 3, 30, 20], [1, -6, 2, 5, 7.5], [0, 40, 40, 50, 50]]).double()
    [ours] = leaves(images.detach().numpy())
    results = [
        each[0] if isinstance(each, tuple) else each
        for each in (
            modelrun.call_op(f"torchvision::{name}", ours, regions, 0.5, 2, 3, *options),
            getattr(torch.ops.torchvision, name)(images, regions, 0.5, 2, 3, *options),
        )
    ]
    seed = signed(*results[1].shape)
    expected = torch.autograd.grad(results[1], images, seed)[0]
    np.testing.assert_allclose(modelrun.grad(results[:1], [ours], [seed])[0], expected, atol=1e-9)


def test_resnet18_saliency():
    model = torchvision.models.resnet18().eval()
    for norm in (each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)):
        norm.running_mean.normal_(std=0.1)
        norm.running_var.uniform_(0.5, 1.5)
    image = torch.randn(1, 3, 64, 64)
    module = modelrun.load(exported(model, image))
    [leaf] = leaves(image.numpy())
    module(leaf).backward(np.eye(1, 1000, 7, np.float32))
    model(image.requires_grad_())[0, 7].backward()
    np.testing.assert_allclose(leaf.grad, image.grad, atol=1e-4 * image.grad.abs().max().item())


def test_gradients_accumulate_until_zeroed():
    module = traced(lambda x: (x * x).sum(), ROW)
    [x] = leaves([1.0, 2.0])
    assert x.grad is None
    y = module(x)
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.tolist() == [4, 8]
    with pytest.raises(modelrun.Error, match="a second time"):
        y.backward()
    x.zero_grad()
    assert x.grad.tolist() == [0, 0]
    with modelrun.no_grad():
        assert isinstance(module(x), np.ndarray)
    assert module(x).requires_grad


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.igamma(x.exp(), x.exp()), "has no gradient"),
        (lambda x: x.exp().add_(1), "modified by an inplace operation"),
    ],
)
def test_what_cannot_be_differentiated_is_an_error(function, message):
    result = traced(function, ROW)(*leaves(ROW.numpy()))
    with pytest.raises(modelrun.Error, match=message):
        result.backward(np.ones(result.shape))
