"""What a rewrite records in the model."""

import json
from typing import Any

from onnx import ModelProto


def recorded_regions(model: ModelProto) -> list[dict[str, Any]]:
    """Those of earlier rewrites. There are none if another tool has damaged the record."""
    text = next((x.value for x in model.metadata_props if x.key == "gsrewrite.regions"), "[]")
    try:
        regions = json.loads(text)
    except ValueError:
        return []
    return [x for x in regions if isinstance(x, dict)] if isinstance(regions, list) else []
