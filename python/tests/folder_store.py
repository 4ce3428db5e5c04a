"""Lays out partitions as another tool would, so that a test can choose every byte."""

import hashlib
import json

from rig import METADATA, RUN

from sinkworker import PartitionKey, create_raw_sink


class FolderStore:
    def __init__(self, root):
        self.root = root
        self.sink = create_raw_sink({"RAW_SINK_ROOT": str(root)})

    def add(self, lines, customer_id="1", run_id=RUN):
        """Return the folder of a new partition with these lines of JSON."""
        key = PartitionKey("google_ads", customer_id, "campaign_daily", "2024-06-01")
        path = f"google_ads/customer_id={customer_id}/query_name=campaign_daily/logical_date=2024-06-01/run_id={run_id}"
        payload = "".join(f"{line}\n" for line in lines).encode()
        facts = {"record_count": len(lines), "payload_sha256": hashlib.sha256(payload).hexdigest()}
        folder = self.root / path
        folder.mkdir(parents=True)
        (folder / "payload.jsonl").write_bytes(payload)
        metadata = {**vars(key), "run_id": run_id, "extracted_at": run_id, **METADATA, **facts}
        (folder / "metadata.json").write_text(json.dumps(metadata))
        return folder
