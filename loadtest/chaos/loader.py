"""The fault run's Python loader. It prints the type and path of each event that it acknowledges."""

import random

from sinkworker import Deletion, Delivery, PermanentError, Subscription, create_raw_sink


def load(event: Delivery | Deletion) -> None:
    match random.randrange(12):
        case 0:
            raise PermanentError("refused")
        case 1:
            raise OSError("try again")
    print(
        "done",
        "deleted" if isinstance(event, Deletion) else "finalized",
        event.path,
        flush=True,
    )


subscription = Subscription("python", concurrency=2, ack_wait=2, retry_delay=0.05)
create_raw_sink().subscribe(subscription, load, on_deleted=load)
