"""The tasks of docs/examples/orchestrators, without an orchestrator. The folder orchestrators/ runs them under two."""

import importlib
import json
from datetime import datetime, timedelta, timezone

from rig import CLONE


def test_only_the_schedule_s_own_night_says_when_the_next_is_late(rig, monkeypatch):
    rig.start_broker()
    rig.start_worker()
    for name, value in rig.env("extractor").items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(CLONE / "docs/examples/orchestrators")
    night = importlib.import_module("night")

    def terms_of(hours_late):
        tick = None if hours_late is None else datetime.now(timezone.utc) - timedelta(hours=hours_late)
        run_id = night.plan(night.list_keys("2024-06-01"), tick)
        night.extract(run_id)
        pipelines = json.loads(rig.sinkworker("status", "--json"))["pipelines"]
        (plan,) = (p["latest"] for p in pipelines if p["latest"]["run_id"] == run_id)
        assert (plan["missing"], plan["rows"]) == (0, 4)
        return plan["pipeline"], plan.get("every_seconds", 0) / 3600

    assert terms_of(0) == ("google_ads", 25)
    assert terms_of(23.5) == ("google_ads", 2)
    assert terms_of(24) == ("google_ads_backfill", 0)
    assert terms_of(None) == ("google_ads_backfill", 0)
