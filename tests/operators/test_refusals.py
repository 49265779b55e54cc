"""A node that breaks its contract is refused or left alone, and never guessed at."""

import onnx
import pytest
from onnx import helper

import gsrewrite
from tests.support.dialects import CASES, MISFITS, REFUSALS, cached_case
from tests.support.dialects.case import Draw


@pytest.mark.parametrize("fault", REFUSALS)
def test_refused_by_name(fault):
    name, edit = REFUSALS[fault]
    case = CASES[name](Draw())
    edit(case)
    model = case.model()
    model.graph.node[0].name = "odd_one"
    before = model.SerializeToString()
    with pytest.raises(gsrewrite.RewriteError, match="odd_one"):
        gsrewrite.rewrite(model)
    assert model.SerializeToString() == before


def report_on(model, folder, **options):
    onnx.save(model, folder / "in.onnx")
    return gsrewrite.rewrite_file(folder / "in.onnx", folder / "out.onnx", **options)


@pytest.mark.parametrize("fault", MISFITS)
def test_a_custom_node_that_only_shares_a_name_stays_with_its_reason(fault, tmp_path):
    name, edit = MISFITS[fault]
    edit(case := CASES[name](Draw()))
    report = report_on(case.model(), tmp_path)
    assert onnx.load(tmp_path / "out.onnx") == case.model()
    assert [node.advice.split(",")[0] for node in report.custom_nodes] == ["it cannot be replaced"]
    assert not gsrewrite.check(case.model(), target="onnxruntime").ok


def test_a_sampler_that_the_target_cannot_take_is_an_error_unless_it_is_kept():
    model = cached_case("plugin-dcnv3").model(other=cached_case("plugin-dcnv3", 1))
    with pytest.raises(gsrewrite.RewriteError, match="static shapes"):
        gsrewrite.rewrite(model, target="opencv")
    assert gsrewrite.rewrite(model, target="opencv", keep=["*"]) == model


def test_another_plugin_under_a_common_name_is_left_alone():
    model = cached_case("conv-joint").model()
    model.graph.node[0].ClearField("attribute")
    model.graph.node[0].attribute.append(helper.make_attribute("name", "HSwish"))
    assert gsrewrite.rewrite(model) == model
    assert gsrewrite.check(model).ok


@pytest.mark.parametrize(
    "name",
    [
        "conv-mmcv",
        "conv-standard",
        "conv-torchvision",
        "attention-nvidia",
        "corr-radius4",
        "affine-2d",
        "grid-aten",
    ],
)
def test_an_unknown_attribute_is_never_passed_over(name, tmp_path):
    model = cached_case(name).model()
    model.graph.node[0].attribute.append(helper.make_attribute("sideways", 1))
    (sampler,) = report_on(model, tmp_path).samplers
    assert any("'sideways'" in note for note in sampler.notes)
