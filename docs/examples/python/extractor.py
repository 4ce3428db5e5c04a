"""Writes one partition, and waits until it is durable."""

from collections.abc import Iterator

from sinkworker import PartitionKey, create_raw_sink, new_run_id


def fetch() -> Iterator[dict[str, str | int]]:
    yield {"campaign_name": "Brand", "clicks": 120}
    yield {"campaign_name": "Generic", "clicks": 45}


sink = create_raw_sink()
key = PartitionKey("google_ads", "1234567890", "campaign_daily", "2024-06-01")
with sink.write_partition(
    key, new_run_id()
) as writer:  # An exception aborts the attempt.
    for row in fetch():
        writer.write_payload_row(row)
    finalized = writer.finalize(
        {"schema_version": "v1", "api_version": "v16", "query_hash": "9f2c"}
    )
print("finalized", finalized.path)
