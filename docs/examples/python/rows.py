"""Writes a partition's rows to standard output, for `sinkworker publish`."""

import json
from collections.abc import Iterator


def fetch() -> Iterator[dict[str, str | int]]:
    yield {"campaign_name": "Brand", "clicks": 120}
    yield {"campaign_name": "Generic", "clicks": 45}


for row in fetch():
    # Python would otherwise write NaN, which is not JSON.
    print(json.dumps(row, allow_nan=False))
