"""Which unknown nodes are taken for image samplers."""

import pytest

import gsrewrite
from tests.support.models import custom_model

SAMPLERS = """
MyWarp BilinearSampler DCNv9 MyGridSampler DeformRoIPool RotatedRoiAlign flow_warp CustomResampler
RandomGridSampler TimeDeformAttn TopKDeformableAttention ImageTokenSampler RuntimeWarp CropToPWarp
"""
OTHERS = """
TopPSampler TopKSampler top_p_sampler TopKTopPSampler NucleusSampler TokenSampler WarpCTCLoss
WarpRNNT AudioResampler resample_waveform DynamicTimeWarping TemperatureLogitsWarper DDIMSampler
LogUniformCandidateSampler FurthestPointSampler WarpReduceSum FusedGelu warpctc
"""


@pytest.mark.parametrize("name", [*SAMPLERS.split(), *OTHERS.split()])
def test_only_a_name_from_image_sampling_fails_the_check(name):
    report = gsrewrite.check(custom_model(name, "custom"), target="onnxruntime")
    (node,) = report.custom_nodes
    assert node.sampler_like == (not report.ok) == (name in SAMPLERS.split())
