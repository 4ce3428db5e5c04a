"""What to fetch, and how. Put your own API here."""

from collections.abc import Iterator

from sinkworker import PartitionKey

METADATA = {"schema_version": "v1", "api_version": "v16", "query_hash": "9f2c"}


def keys(day: str) -> Iterator[PartitionKey]:
    for customer_id in ("1234567890", "2345678901"):
        yield PartitionKey("google_ads", customer_id, "campaign_daily", day)


def fetch(key: PartitionKey) -> Iterator[dict[str, str | int]]:
    """Yield a partition's rows. Several threads call this at once."""
    yield {"campaign_name": "Brand", "clicks": 120}
    yield {"campaign_name": "Generic", "clicks": 45}
