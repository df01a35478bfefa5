"""Convolutions through a package, where their weights are packed and their neighbours fused."""

import copy
import itertools
import os
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import modelrun
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from exporting import assert_same, both_ways, converted, exported, module_of
from modelrun.converter.tensors import to_torch
from profiling import profiled
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
CLOSE = {"rtol": 1e-4, "atol": 2e-5}


def traced(module, *args):
    """Unlike an exported package, a traced one takes tensors of any size, rank and dtype."""
    return converted(torch.jit.trace(module.eval(), args, check_trace=False), check=False)


def fused_steps(loaded):
    return re.findall(r'modelrun::convolve\[steps="(.*?)"', loaded.forward.optimized_graph)


def norm(channels, axes=2):
    layer = getattr(nn, f"BatchNorm{axes}d")(channels)
    for values in (layer.weight, layer.bias, layer.running_mean):
        nn.init.normal_(values)
    nn.init.uniform_(layer.running_var, 0.5, 2)
    return layer


def hold(path, module, *calls, **tolerances):
    """Compares each call with eager, with optimisation and without, and returns the optimised module."""
    packages = both_ways(path)
    for args, loaded in itertools.product(calls, packages):
        before = copy.deepcopy(args)
        with torch.no_grad():
            assert_same(loaded(*copy.deepcopy(args)), module(*before), **(tolerances or CLOSE))
    return packages[0]


class Residual(nn.Module):
    """Adds a temporary, whose memory the result may take."""

    def __init__(self, convolution, channels, axes, activation):
        super().__init__()
        self.convolution, self.norm, self.activation = convolution, norm(channels, axes), activation

    def forward(self, x, shortcut):
        doubled = shortcut * 2
        return self.activation(self.norm(self.convolution(x)) + doubled)


def random_layer(chance, kind):
    """A convolution that `kind` of kernel runs, and an input for it."""
    axes = {"winograd": 2, "volumes": 3}.get(kind) or chance.choice([1, 2, 2, 3])

    def each(*choices):
        return [chance.choice(choices) for _ in range(axes)]

    inputs, outputs = chance.choice([1, 3, 9, 20]), chance.choice([1, 5, 16, 40, 70, 130])
    options = {"kernel_size": each(1, 2, 3), "stride": each(1, 1, 2, 3), "dilation": each(1, 1, 2), "groups": 1}
    if kind == "winograd":
        inputs, outputs = chance.choice([16, 21, 64, 270]), chance.choice([16, 19, 80, 130])
        options |= {"kernel_size": 3, "stride": 1}
    elif kind == "volumes":
        inputs, outputs = chance.choice([16, 21, 64]), chance.choice([16, 19, 80])
        options |= {"kernel_size": [chance.choice([1, 2, 3]), 3, 3], "stride": [chance.choice([1, 1, 2]), 1, 1]}
    elif kind == "depthwise":
        inputs = outputs = options["groups"] = chance.choice([16, 19, 40])
        options |= {"kernel_size": [*each(1, 3)[1:], chance.choice([2, 3, 3, 5, 6, 7])], "stride": each(1, 1, 2)}
        if chance.random() < 0.5:
            options["groups"] = chance.choice([5, 9])
            inputs = outputs = options["groups"] * chance.choice([2, 4, 8, 16])
    elif kind in ("multiplied", "depthwise transposed"):
        inputs = options["groups"] = chance.choice([16, 19, 40])
        outputs = inputs * chance.choice([2, 3, 8] if kind == "multiplied" else [1, 1, 2])
        options["kernel_size"][-1] = chance.choice([1, 3, 4, 12])
        if kind != "multiplied" and chance.random() < 0.3:
            inputs, outputs, options["groups"] = 32, 32, 8
    elif kind == "narrow":
        inputs, outputs = chance.choice([64, 256, 1040]), chance.randint(1, 8)
    elif kind == "deep":
        inputs = chance.choice([400, 1100])
    elif kind == "grouped" or (kind == "transposed" and chance.random() < 0.3):
        options["groups"] = chance.choice([2, 3])
        inputs, outputs = inputs * options["groups"], outputs * options["groups"]
    if transposed := kind.endswith("transposed"):
        options["output_padding"] = [chance.randrange(stride) for stride in options["stride"]]
    name = f"Conv{'Transpose' * transposed}{axes}d"
    layer = getattr(nn, name)(inputs, outputs, padding=each(0, 1, 2), bias=chance.random() < 0.5, **options)
    size = [chance.randint(5, 22 if axes < 3 and inputs < 400 else 6) for _ in range(axes)]
    size[-1] += {"depthwise": 8, "multiplied": 25, "depthwise transposed": 16}.get(kind, 0)
    return layer, torch.randn(chance.randint(1, 2), inputs, *size)


KERNELS = {
    **dict.fromkeys(["direct", "deep", "narrow", "grouped"], "direct"),
    **dict.fromkeys(["depthwise", "multiplied", "depthwise transposed"], "depthwise"),
    **dict.fromkeys(["winograd", "volumes"], "winograd"),
    "transposed": "direct transposed",
}


@pytest.mark.parametrize("kind", KERNELS)
def test_random_layers(kind):
    chance = random.Random(kind)
    blocks, args = [], []
    for _ in range(8 if kind in ("deep", "narrow") else 16):
        layer, image = random_layer(chance, kind)
        activation = chance.choice([nn.Identity(), nn.ReLU(), nn.ReLU6(), nn.SiLU()])
        blocks.append(Residual(layer, layer.out_channels, image.dim() - 2, activation))
        args += [image, torch.randn_like(layer(image)).movedim(1, -1).contiguous().movedim(-1, 1)]
    module = module_of(
        lambda self, *args: tuple(block(*args[2 * i : 2 * i + 2]) for i, block in enumerate(self.blocks)),
        blocks=nn.ModuleList(blocks),
    )
    path = traced(module, *args)
    with torch.no_grad():
        expected = module(*args)
    for threads in (1, 2, 3):
        loaded = modelrun.load(path, threads=threads)
        assert_same(loaded(*args), expected, rtol=1e-4, atol=1e-4)
    assert len(fused_steps(loaded)) == len(blocks)
    kernels = profiled(path, *args)[1]
    wanted = KERNELS[kind]
    # Narrow groups are left to oneDNN.
    assert kernels.count(wanted) >= len(blocks) // (1 if kind in ("winograd", "volumes", "narrow") else 3), kernels


@pytest.mark.parametrize(("taps", "dilation", "group"), [(3, 2, 1), (5, 2, 1), (7, 3, 1), (3, 8, 1), (3, 2, 8)])
def test_dilated_depthwise_rows_of_any_width(taps, dilation, group):
    middle = nn.Conv2d(24, 24, taps, 1, taps // 2 * dilation + 1, dilation, 24 // group)
    for module in nn.Sequential(middle, nn.SiLU()), nn.Sequential(nn.Conv2d(24, 24, 1), middle):
        calls = [(torch.randn(2, 24, 9, width),) for width in (1, 9, 20, 61, 203)]
        hold(traced(module, *calls[0]), module, *calls)


def test_a_volume_that_is_stacked_in_parts():
    block = Residual(nn.Conv3d(16, 16, 3, padding=1), 16, 3, nn.ReLU()).eval()
    args = torch.randn(2, 16, 7, 70, 65), torch.randn(2, 16, 7, 70, 65)
    hold(traced(block, *args), block, args, rtol=1e-4, atol=1e-4)


def test_random_separable_blocks():
    chance = random.Random(0)
    blocks, images = [], []
    for _ in range(24):
        wide = chance.choice([16, 20, 200])
        kernel, stride, dilation = chance.choice([3, 3, 4, 5]), chance.choice([1, 1, 2, 4]), chance.choice([1, 1, 2])
        first = nn.Conv2d(3, wide, chance.choice([1, 3]), chance.choice([1, 2]), chance.choice([0, 1, 4]))
        middle = nn.Conv2d(wide, wide, kernel, stride, chance.choice([0, 1, 6]), dilation, groups=wide)
        layers = [first, nn.ReLU6(), middle, nn.SiLU(), nn.Conv2d(wide, 24, 1, padding=chance.choice([0, 0, 0, 1]))]
        layers = chance.choice([layers, layers, layers[:4], layers[2:]])
        blocks.append(nn.Sequential(*layers))
        images.append(torch.randn(chance.randint(1, 3), layers[0].in_channels, chance.randint(20, 70), 45))
    module = module_of(
        lambda self, images, shortcuts: [b(x) + y for b, x, y in zip(self.blocks, images, shortcuts, strict=True)],
        blocks=nn.ModuleList(blocks),
    )
    with torch.no_grad():
        shortcuts = [torch.randn_like(block(image)) for block, image in zip(blocks, images, strict=True)]
        expected = module(images, shortcuts)
    path = traced(module, images, shortcuts)
    for threads in (1, 2, 3):
        loaded = modelrun.load(path, threads=threads)
        assert_same(loaded(images, shortcuts), expected, **CLOSE)
    assert len(fused_steps(loaded)) == len(blocks)


def test_a_large_weight_gives_the_same_bits_before_and_after_it_is_kept():
    module, image = nn.Sequential(nn.Conv2d(128, 128, 3), norm(128)), torch.randn(1, 128, 6, 6)
    loaded = modelrun.load(traced(module, image))
    results, packed = [], []
    for _ in range(3):
        results.append(to_torch(loaded(image)))
        packed.append(modelrun.counters()["weights_packed"])
    assert torch.equal(results[0], results[1])
    assert torch.equal(results[0], results[2])
    assert packed[2] == packed[1]


ACTIVATIONS = [
    nn.ReLU(inplace=True),
    nn.ReLU6(inplace=True),
    nn.Hardtanh(-0.5, 0.25),
    nn.LeakyReLU(0.1, inplace=True),
    nn.GELU(),
    nn.GELU("tanh"),
    nn.SiLU(inplace=True),
    nn.Sigmoid(),
    nn.Tanh(),
    nn.Hardswish(inplace=True),
    nn.Hardsigmoid(),
]


@pytest.mark.parametrize(
    "options",
    [{"kernel_size": 2}, {"kernel_size": 3}, {"groups": 16}, {"groups": 4}, {"groups": 4, "out_channels": 12}],
)
def test_nan_and_infinity_reach_only_their_windows_through_every_activation(options):
    convolution = nn.Conv2d(16, **{"out_channels": 16, "kernel_size": 3} | options)
    module = module_of(
        lambda self, x: tuple(branch(x) for branch in self.branches),
        branches=nn.ModuleList(nn.Sequential(copy.deepcopy(convolution), act) for act in ACTIVATIONS),
    )
    image = torch.randn(1, 16, 12, 12)
    image[0, 3, 2, 2], image[0, 5, 9, 8] = torch.nan, torch.inf
    with torch.no_grad():
        # PyTorch's own GELU of an infinity depends on the kernel that it picks.
        judged = ~convolution(image).isinf()
        expected = module(image)
    loaded = modelrun.load(traced(module, image))
    for activation, actual, wanted in zip(ACTIVATIONS, to_torch(loaded(image)), expected, strict=True):
        mask = judged if isinstance(activation, nn.GELU) else ...
        assert_same(actual[mask], wanted[mask], **CLOSE)
    assert [len(steps.split()) for steps in fused_steps(loaded)] == [2] * len(ACTIVATIONS)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.ZeroPad2d((0, 1, 2, 1)), nn.Conv2d(3, 16, 3, 2), norm(16), nn.ReLU(inplace=True))
        self.body = nn.Sequential(nn.Conv2d(16, 16, 3, padding="same", bias=False), norm(16))
        self.depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16)
        self.narrow = nn.Conv2d(16, 24, 3, padding=1, groups=4)
        self.last = nn.Conv2d(24, 16, 1)
        self.scale, self.shift = (nn.Buffer(torch.randn(16)) for _ in range(2))

    def forward(self, x):
        x = self.stem(x)
        y = self.body(x)
        y += x
        y = self.depthwise(y.relu_()) * self.scale.reshape(1, -1, 1, 1) + self.shift.reshape(-1, 1, 1)
        return y + F.silu(self.last(self.narrow(y)))


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    module = Network().eval()
    free = torch.export.Dim.DYNAMIC
    return module, exported(module, torch.randn(2, 3, 12, 14), dynamic=[{0: free, 2: free, 3: free}])


def test_a_network_fuses_whole_and_runs_at_any_size(network):
    module, path = network
    sizes = [(4, 3, 12, 14), (3, 3, 31, 9), (4, 3, 12, 14)]
    loaded = hold(path, module, *[(torch.randn(size),) for size in sizes])
    assert fused_steps(loaded) == [
        "pad conv2d batch_norm relu_",
        "conv2d batch_norm add_ relu_",
        "conv2d mul add",
        "conv2d",
        "conv2d silu add",
    ]
    assert np.asarray(loaded(torch.randn(2, 3, 8, 8))).flags.c_contiguous


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("float16", 3e-3), ("bfloat16", 3e-2)])
def test_converted_networks(network, dtype, tolerance):
    module, path = network
    image = torch.randn(2, 3, 12, 14)
    expected = module(image).detach()
    actual = to_torch(modelrun.load(path).to(dtype)(image.to(getattr(torch, dtype))))
    assert actual.dtype == getattr(torch, dtype)
    assert (actual - expected).abs().max() < tolerance * expected.abs().max()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("groups", [1, 32])
def test_a_folded_norm_leans_no_way_in_half_precision(dtype, groups):
    """A rounded shift would be wrong by the same amount at every pixel, which no pooling averages away."""
    module = nn.Sequential(nn.Conv2d(32, 32, 3, groups=groups, bias=False), nn.BatchNorm2d(32, momentum=1))
    image = (torch.randn(1, 32, 66, 66) + 30).to(dtype)
    with torch.no_grad():
        module(image.float())
        loaded = modelrun.load(traced(module.to(dtype), image))
        exact = module.double()(image.double())
    assert fused_steps(loaded) == ["_convolution batch_norm"]
    assert (to_torch(loaded(image)) - exact).mean((2, 3)).abs().max() < torch.finfo(dtype).eps


def test_a_steady_call_allocates_and_prepares_nothing(network):
    loaded, image = modelrun.load(network[1]), np.ones((2, 3, 96, 96), np.float32)
    for _ in range(3):
        loaded(image)
    before = modelrun.counters()
    loaded(image)
    assert modelrun.counters() == before


def test_threads_and_clones_share_packed_weights(network):
    module, path = network
    loaded = modelrun.load(path)
    images = [torch.randn(2, 3, 20 + size, 24) for size in range(4)] * 8
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(loaded, images)), [module(image).detach() for image in images], **CLOSE)
    packed = modelrun.counters()["weights_packed"]
    loaded.clone()(images[0])
    assert modelrun.counters()["weights_packed"] == packed


def test_a_weight_used_twice_is_packed_once():
    module = module_of(lambda self, x: self.layer(self.layer(x)), layer=nn.Conv1d(4, 4, 3))
    path = traced(module, torch.randn(1, 4, 9))
    before = modelrun.counters()["weights_packed"]
    hold(path, module, (torch.randn(1, 4, 9),))
    assert modelrun.counters()["weights_packed"] == before + 1


def test_operands_that_do_not_fit_take_the_unfused_way():
    module = module_of(
        lambda self, x, y: (self.norm(self.layer(x)) + y).relu_(), layer=nn.Conv2d(2, 4, 3), norm=norm(4)
    )
    image, full = torch.randn(2, 2, 5, 5), torch.randn(2, 4, 3, 3)
    shortcuts = [full, full[:, :, :1, :1], full.expand(3, 2, 4, 3, 3), full.double(), full.long(), torch.tensor(2.0)]
    loaded = hold(traced(module, image, full), module, *[(image, y) for y in shortcuts], (image[:0], full[:0]))
    assert fused_steps(loaded) == ["_convolution batch_norm add relu_"]
    with pytest.raises(modelrun.Error, match="to have 2 channels"):
        loaded(torch.randn(2, 3, 5, 5), full)
    with pytest.raises(modelrun.Error, match="should be the same"):
        loaded(image.double(), full)


def test_an_unbatched_image():
    module = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU()).eval()
    loaded = hold(converted(torch.jit.script(module), check=False), module, (torch.randn(2, 5, 5),))
    assert fused_steps(loaded) == ["conv2d relu"]


def writes_through_a_flattened_view(self, x):
    y = self.first(x)
    y.flatten().mul_(2)
    return y


def writes_after_contiguous(self, x):
    y = self.second(self.first(x)).sin()
    same = y.contiguous()
    y.add_(1)
    return same


def reads_by_position(self, x):
    return torch.cat([self.first(x), x], 1).as_strided((5, 3), (7, 2), 1)


def views_without_writing(self, x):
    return self.first(x).view(2, -1) + 1


def writes_the_input_before_the_activation(self, x):
    x = x.clone()
    y = self.first(x)
    x.zero_()
    return y.relu() + x


def writes_the_residual_before_the_activation(self, x):
    shortcut = x.clone()
    y = self.first(x) + shortcut
    shortcut.zero_()
    return y.relu(), shortcut


def adds_into_the_residual(self, x):
    shortcut = x.clone()
    row = shortcut[0]
    shortcut += self.first(x)
    return row


def adds_its_own_input(self, x):
    y = self.first(x)
    return self.second(y) + y


def keeps_the_result_before_the_activation(self, x):
    y = self.first(x)
    return y, y.relu()


@pytest.mark.parametrize(
    "forward",
    [
        writes_through_a_flattened_view,
        writes_after_contiguous,
        reads_by_position,
        views_without_writing,
        writes_the_input_before_the_activation,
        writes_the_residual_before_the_activation,
        adds_into_the_residual,
        adds_its_own_input,
        keeps_the_result_before_the_activation,
    ],
)
def test_the_program_cannot_tell(forward):
    module = module_of(forward, first=nn.Conv2d(4, 4, 3, padding=1), second=nn.Conv2d(4, 4, 3, padding=1))
    image = torch.randn(2, 4, 5, 6)
    calls = [(image,), (image.to(memory_format=torch.channels_last),)]
    path = converted(torch.jit.script(module), check=False)
    assert fused_steps(hold(path, module, *calls[: 1 if forward is views_without_writing else 2]))


SIZES_SCRIPT = """
import resource, sys, modelrun, numpy as np
loaded = modelrun.load(sys.argv[1], threads=1)
for call in range(2000):
    loaded(np.ones((2, 3, 8 + call // 45, 8 + call % 45), np.float32))
    if call in (999, 1999):
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def test_memory_levels_off_over_many_sizes(network):
    output = subprocess.run([sys.executable, "-c", SIZES_SCRIPT, network[1]], capture_output=True, check=True).stdout
    halfway, end = map(int, output.split())
    assert end - halfway < 16 * 1024


CAPPED_SCRIPT = """
import sys, modelrun, numpy as np
loaded = modelrun.load(sys.argv[1])
np.savez(sys.argv[3], *(np.asarray(loaded(image)) for image in np.load(sys.argv[2]).values()))
"""


@pytest.mark.parametrize("instructions", ["AVX2", "SSE41"])
def test_older_processors(network, instructions, tmp_path):
    module, path = network
    images = [torch.randn(2, 3, side, side + 3) for side in (6, 70, 17, 6)]
    np.savez(tmp_path / "in.npz", *images)
    command = [sys.executable, "-c", CAPPED_SCRIPT, path, tmp_path / "in.npz", tmp_path / "out.npz"]
    subprocess.run(command, env=os.environ | {"ONEDNN_MAX_CPU_ISA": instructions}, check=True)
    results = [torch.from_numpy(result) for result in np.load(tmp_path / "out.npz").values()]
    assert_same(results, [module(image).detach() for image in images], **CLOSE)


def shuffled(x, ways):
    batch, _, height, width = x.shape
    return x.view(batch, ways, -1, height, width).transpose(1, 2).contiguous().view(batch, -1, height, width)


@pytest.mark.parametrize("ways", [2, 3, 4, 6])
def test_a_shuffle_between_convolutions_stays_channels_last(ways):
    layers = {"first": nn.Conv2d(5, 36, 1), "second": nn.Conv2d(36, 8, 1)}
    module = module_of(lambda self, x: self.second(shuffled(self.first(x), ways)), **layers)
    calls = [(torch.randn(2, 5, 7, 9),), (torch.randn(1, 5, 1, 1),), (torch.randn(1, 5, 40, 33),)]
    assert "reshape_images" in hold(traced(module, *calls[0]), module, *calls).forward.optimized_graph


def test_a_shuffle_that_is_returned_or_written_is_a_contiguous_copy():
    def forward(self, x):
        y = self.layer(x)
        return shuffled(y, 1).relu_().sum(), y, shuffled(y, 2), shuffled(y, 3) + 1

    module, x = module_of(forward, layer=nn.Conv2d(5, 36, 1)), torch.randn(2, 5, 7, 9)
    loaded = hold(traced(module, x), module, (x,))
    assert all(to_torch(result).is_contiguous() for result in loaded(x))


@pytest.mark.parametrize(("group", "stride"), [(4, 1), (8, 2), (16, 1)])
def test_narrow_groups_join_their_neighbours(group, stride):
    middle = nn.Conv2d(48, 48, 3, stride, 1, groups=48 // group)
    module = nn.Sequential(nn.Conv2d(8, 48, 1), nn.ReLU(), middle, nn.SiLU(), nn.Conv2d(48, 24, 1))
    calls = [(torch.randn(2, 8, 41, 37),), (torch.randn(1, 8, 3, 2),)]
    assert len(fused_steps(hold(traced(module, *calls[0]), module, *calls))) == 1
