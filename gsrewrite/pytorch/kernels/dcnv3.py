"""InternImage's DCNv3. Only its classification code has the last argument."""

from typing import Any

from gsrewrite.pytorch.kernels.call import Call, number, tensor, whole


def read(
    input: Any,
    offset: Any,
    mask: Any,
    kernel_h: Any,
    kernel_w: Any,
    stride_h: Any,
    stride_w: Any,
    pad_h: Any,
    pad_w: Any,
    dilation_h: Any,
    dilation_w: Any,
    group: Any,
    group_channels: Any,
    offset_scale: Any,
    im2col_step: Any,
    remove_center: Any = 0,
) -> Call:
    given = {
        "kernel_h": kernel_h,
        "kernel_w": kernel_w,
        "stride_h": stride_h,
        "stride_w": stride_w,
        "pad_h": pad_h,
        "pad_w": pad_w,
        "dilation_h": dilation_h,
        "dilation_w": dilation_w,
        "group": group,
        "group_channels": group_channels,
        "im2col_step": im2col_step,
        "remove_center": remove_center,
    }
    counts = {name: whole(name, value) for name, value in given.items()}
    channels = counts["group"] * counts["group_channels"]
    return Call(
        "mmdeploy::TRTDCNv3",
        (tensor("input", input, 4), tensor("offset", offset, 4), tensor("mask", mask, 4)),
        {**counts, "offset_scale": number("offset_scale", offset_scale)},
        lambda x, offset, _: (x[0], offset[1], offset[2], channels),
    )
