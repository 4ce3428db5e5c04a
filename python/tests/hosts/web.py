"""A Django application that writes partitions and waits for them."""

from ads import RUN, key, sink, store
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpResponse
from django.urls import path

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    DEBUG_PROPAGATE_EXCEPTIONS=True,
    ROOT_URLCONF=__name__,
)
waiting = []


def write(request, name):
    count = store(name, 3000)
    with connection.cursor() as cursor:  # Django refuses this on a thread that runs an event loop.
        cursor.execute("SELECT %s", [count])
        return HttpResponse(cursor.fetchone()[0])


def wait(request, name):
    waiting.append(name)
    sink.wait([key(name)], RUN, timeout=60)
    return HttpResponse(len(list(sink.open_partition(key(name), RUN).iter_payload_rows())))


urlpatterns = [
    path("write/<name>", write),
    path("wait/<name>", wait),
    path("waiting", lambda request: HttpResponse(len(waiting))),
]
application = get_wsgi_application()
