"""wait, when its store or its keys let it down."""

import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
from rig import PATIENCE, RUN, eventually, store

from sinkworker import create_raw_sink


def test_wait_goes_on_while_the_store_is_away_and_never_takes_that_for_an_answer(shipped, extractor, rig, key, caplog):
    store(extractor, key, [])
    sink = create_raw_sink(shipped.env("loader", RAW_SINK_ROOT=str(rig.root)))
    with pytest.raises(OSError, match="there is no store"):
        sink.wait([key], RUN, timeout=0)
    rig.root.symlink_to(rig.root)  # Every look fails.
    with pytest.raises(OSError, match="symbolic links"):
        sink.wait([key], RUN, timeout=0)
    with caplog.at_level(logging.WARNING), ThreadPoolExecutor() as threads:
        waiting = threads.submit(sink.wait, [key], RUN, timeout=PATIENCE)
        eventually(lambda: "symbolic links" in caplog.text or waiting.done())
        rig.root.unlink()
        rig.root.symlink_to(shipped.root)
        waiting.result()


def test_a_used_up_generator_is_no_success(extractor, key):
    keys = (key for _ in range(1))
    for each in keys:
        store(extractor, each, [])
    with pytest.raises(ValueError, match="used up"):
        extractor.wait(keys, RUN, timeout=PATIENCE)
