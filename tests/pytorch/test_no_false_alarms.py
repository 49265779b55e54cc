"""What PyTorch exports rightly still exports, and the checks leave no trace."""

import random
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from gsrewrite.pytorch import export
from tests.support import need, op_types
from tests.support.torch_modules import (
    IMAGE_SHAPES,
    as_module,
    assert_same,
    compiled,
    function_of,
    module_of,
    sampler_module,
    uniform,
)

pytestmark = pytest.mark.filterwarnings("ignore")  # both exporters warn on every call


def inputs(seed=0):
    return uniform((2, 3, 4), (2, 3, 4), low=0.1, high=1, seed=seed)


def notes(module, path, given=None, **options):
    report = export(module, given or inputs(), path, **{"opset_version": 18, **options})
    assert report.ok
    return " | ".join(report.notes)


def harmless(torch):
    def applied(forward, **methods):
        return function_of("Harmless", forward, **methods).apply

    def table(x):
        return torch.from_numpy(np.linspace(0, 1, int(x.shape[-1]), dtype="f"))

    def logged(x):
        assert np.isfinite(x.numpy()).all() and compiled(np.tanh, x).sum().item() < 1e9
        return x

    def checkpointed(x, reentrant):
        return need("torch.utils.checkpoint").checkpoint(torch.sin, x, use_reentrant=reentrant)

    double = function_of("Double", lambda ctx, x: x * 2)
    return {
        "straight through": applied(lambda ctx, x: (x * 8).round()),
        "gradient reversal": applied(lambda ctx, x: x.view_as(x)),
        "setup_context": applied(lambda x, by=2: x * by, setup_context=lambda *_: None),
        "in place": lambda x: applied(lambda ctx, x: (ctx.mark_dirty(x), x.mul_(2))[1])(x + 1),
        "constant": applied(lambda ctx, x: torch.from_numpy(np.arange(4, dtype="f"))),
        "shapes only": applied(lambda ctx, x: table(x)),
        "shape of a kernel's result": lambda x: torch.ones_like(compiled(np.tanh, x)),
        "old idiom": lambda x: x.data.new(4).fill_(2) + x.data.clone().zero_(),
        "forward called directly": applied(lambda ctx, x: double.forward(ctx, x) + 1),
        "logging": applied(lambda ctx, x: logged(x) * 2),
        "checkpoint": lambda x: checkpointed(x, False),
        "a kernel and its symbolic": applied(
            lambda ctx, x: compiled(np.tanh, x), symbolic=lambda g, x: g.op("Tanh", x)
        ),
        "sizes that depend on values": lambda x: x * torch._shape_as_tensor(x[x > 0.5]).sum(),
        "positive inputs": lambda x: x.log().abs().sqrt(),
        "guards": lambda x: x / 255 if x.max() > 1 else x,
        "writes through a slice": lambda x: (y := x.clone(), y[:, 0].copy_(x[:, 1]))[0],
    }


def test_functions_and_idioms_that_freeze_nothing(torch, path):
    forms = harmless(torch)
    for name, form in forms.items():
        module = as_module(lambda x, y, form=form: form(x) + x * y)
        assert notes(module, path) == "", name
        assert_same(path, module, inputs(seed=1), 18)


@pytest.mark.parametrize("peak", [lambda x: x.max().item(), lambda x: x.data.max(-1, True)[0]])
def test_a_frozen_value_that_cancels_out_is_noted(path, peak):
    module = as_module(lambda x, y: (x - peak(x)).softmax(-1) + y)
    assert "no output showed it" in notes(module, path)
    assert_same(path, module, inputs(seed=1), 18)


def test_layers_whose_insides_the_tracer_treats_specially(torch, path):
    def forward(self, x, lengths):
        rnn = torch.nn.utils.rnn
        hidden = self.convolve(x).sigmoid() + torch.FloatTensor([1, 2, 3, 4])
        packed = rnn.pack_padded_sequence(hidden, lengths, batch_first=True)
        return rnn.pad_packed_sequence(self.recur(packed)[0])

    module = module_of(forward, convolve=torch.nn.Conv1d(3, 3, 1), recur=torch.nn.LSTM(4, 2))
    for inference in (False, True):
        with torch.inference_mode(inference):
            assert notes(module, path, (inputs()[0], torch.tensor([3, 2]))) == ""


def test_a_custom_node_that_nothing_runs(path):
    def symbolic(g, x):
        return g.op("mine::Kernel", x).setType(x.type())

    function = function_of("Own", lambda ctx, x: compiled(np.tanh, x), symbolic=symbolic)
    assert "not compared" in notes(as_module(lambda x, y: function.apply(x) + y), path)
    assert "Kernel" in op_types(onnx.load(path))


@pytest.mark.parametrize("forward", [lambda x: x, lambda x: x.new_zeros(2, 3, 4)])
def test_a_forward_that_is_only_a_placeholder_for_its_symbolic(path, forward):
    function = function_of("Own", lambda ctx, x: forward(x), symbolic=lambda g, x: g.op("Exp", x))
    assert "placeholders" in notes(as_module(lambda x, y: function.apply(x) + y), path)
    assert_same(path, as_module(lambda x, y: x.exp() + y), inputs(seed=1), 18)


@pytest.mark.parametrize("dynamo", [False, True])
def test_inputs_and_outputs_of_every_kind(torch, path, dynamo):
    def forward(self, unused, pair, named, nothing, factor, *, last=None):
        ids, mask = pair
        hidden = self.embed(ids) * factor + named["b"] - 2 * named["a"]
        if torch.onnx.is_in_onnx_export():
            hidden = hidden.flip(0)
        return {"z": hidden, "a": [hidden.masked_fill(mask, 0), ids + 1]}

    def with_keyword(self, unused, pair, named, nothing, factor, last=None):
        return forward(self, unused, pair, named, nothing, factor), last.half() * 2

    a, b = inputs()
    pair = torch.tensor([[0, 4, 2], [1, 1, 3]]), a > 0.5
    given = torch.ones(0, 3), pair, {"b": b, "a": a}, None, 3
    module = module_of(with_keyword, embed=torch.nn.Embedding(5, 4))
    assert notes(module, path, given, kwargs={"last": a + b}, dynamo=dynamo) == ""


def test_integer_inputs_that_are_sizes(torch, path):
    def forward(x, size):
        rows, columns = size.tolist()
        return x.flatten()[: rows * columns].view(rows, columns)

    given = inputs()[0], torch.tensor([4, 6])
    assert "other integer inputs" in notes(as_module(forward), path, given)


def test_a_kernel_that_is_right_only_for_the_zeros_that_it_is_given(torch, path):
    def symbolic(g, x, y):
        return g.op("Exp", g.op("Add", x, y))

    function = function_of("Own", lambda ctx, x, y: (x + y / 2).exp(), symbolic=symbolic)
    given = inputs()[0], torch.zeros(4)
    module = as_module(function.apply)
    assert "on other inputs the two agree" in notes(module, path, given)


def test_only_integer_inputs(torch, path):
    module = module_of(lambda self, ids: self.embed(ids), embed=torch.nn.Embedding(9, 4))
    assert notes(module, path, (torch.tensor([[8, 3, 5, 0]]),)) == ""


def test_a_module_that_takes_no_other_inputs(torch, path):
    def forward(x, y):
        assert x.equal(inputs()[0]) and y.equal(inputs()[1])
        return x + y

    assert "the module refused others" in notes(as_module(forward), path)


def test_ties(torch, path):
    def forward(x, y):
        scores = (x * 0 + 1e3 + y * 1e-4).flatten().repeat(8).softmax(0)
        return scores.topk(50).indices, scores.argmax()

    assert "no proof of a fault: ties" in notes(as_module(forward), path)


def test_nearest_mode_at_ties_and_half_precision(torch, path):
    x, grid = uniform((1, 2, 8, 64), (1, 8, 64, 2))
    rounded = sampler_module(mode="nearest", padding_mode="reflection")
    notes(as_module(lambda x, grid: rounded(x, (grid * 8).round() / 4)), path, (x, grid))
    assert notes(sampler_module(), path, (x.half(), grid.half())) == ""


def test_a_module_that_amplifies_rounding(torch, path):
    def forward(x, y):
        for _ in range(12):
            x = (x * 20 + y).sin().sigmoid()
        return x

    assert "with rounding" in notes(as_module(forward), path)


def stateful(torch):
    def forward(self, x, y):
        self.calls += 1
        self.steps += 1
        self.history.append(self.calls)
        self.helper.last = self.calls
        x.mul_(2)
        noise = random.random() + np.random.rand() + self.rng.random()
        return self.norm(x) + self.steps * self.calls, self.drop(y) * noise + torch.rand(4), x + y

    state = {"steps": torch.nn.Buffer(torch.zeros(1)), "calls": 0, "history": []}
    state |= {"helper": SimpleNamespace(), "rng": np.random.default_rng(0)}
    return module_of(
        forward, norm=torch.nn.BatchNorm1d(3), drop=torch.nn.Dropout(), **state
    ).train()


@pytest.mark.parametrize("mode", ["EVAL", "TRAINING", "dynamo"])
def test_state_and_generators_end_up_as_after_pytorchs_own_export(torch, path, mode):
    options = {"opset_version": 18, "dynamo": mode == "dynamo"}
    if mode != "dynamo":
        options["training"] = getattr(torch.onnx.TrainingMode, mode)

    def after(exporter):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        module, given = stateful(torch), inputs()
        result = exporter(module, given, str(path), **options)
        tensors = [*given, *module.state_dict().values(), torch.rand(2)]
        state = module.calls, module.history, module.helper, [m.training for m in module.modules()]
        draws = random.random(), np.random.rand(), module.rng.random()
        return result, ([each.tolist() for each in tensors], state, draws)

    (_, expected), (report, actual) = after(torch.onnx.export), after(export)
    assert actual == expected
    assert any("it is random" in note for note in report.notes)


def test_a_scripted_module_with_state(torch, path):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.calls, self.linear = 0, torch.nn.Linear(4, 4)

        def forward(self, x, y):
            self.calls += 1
            return self.linear(x) + y

    alone, checked = torch.jit.script(Counter()), torch.jit.script(Counter())
    torch.onnx.export(alone, inputs(), str(path), opset_version=18, dynamo=False)
    assert notes(checked, path) == ""
    assert checked.calls == alone.calls


def test_a_counter_out_of_reach(torch, path):
    counter = iter(range(1, 100))
    module = as_module(lambda x, y: x + y * torch.tensor([float(next(counter))] * 4))
    assert "changes as much between runs" in notes(module, path)


def test_without_onnxruntime(torch, path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert notes(sampler_module(), path, uniform(*IMAGE_SHAPES)) == ""
    pooling = as_module(lambda x, y: torch.nn.functional.avg_pool1d(x, 2) + y)
    assert "pip install onnxruntime" in notes(pooling, path, uniform((1, 2, 2**16), (1,)))


def test_a_file_without_its_weights(torch, path):
    module = module_of(lambda self, x, y: self.linear(x) + y, linear=torch.nn.Linear(4, 4))
    assert "could not be matched" in notes(module, path, export_params=False)
    assert notes(module, path, keep_initializers_as_inputs=True) == ""
