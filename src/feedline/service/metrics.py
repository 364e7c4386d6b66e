"""The status report as Prometheus metrics."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from feedline.core.errors import ServiceError, missing, shown
from feedline.protocol import addresses

Report = dict[str, Any]


@contextlib.contextmanager
def exporting(address: str, fetch: Callable[[], Report]) -> Iterator[str]:
    """Serves HTTP in a thread, and yields the URL. Each scrape fetches a status report, so no state is kept here."""
    try:
        import prometheus_client
    except ImportError as error:
        raise missing("--metrics", "prometheus-client", error) from None

    class Collector(prometheus_client.registry.Collector):
        def collect(self) -> Iterator[Any]:
            try:
                report = fetch()
            except ServiceError:
                report = None
            yield _family("gauge", "ready", "1 while the loader answers; 0 while it indexes.", int(bool(report)))
            yield from _families(report) if report else ()

    registry = prometheus_client.CollectorRegistry()
    registry.register(Collector())
    prometheus_client.ProcessCollector(registry=registry)
    host, port = addresses.host_and_port(address)
    try:
        server, _ = prometheus_client.start_http_server(port, host, registry)
    except OSError as error:
        raise ServiceError(f"Cannot listen at {address}: {error.strerror}. Choose another with --metrics.") from None
    try:
        yield addresses.tcp_address(host, server.server_port).replace("tcp", "http", 1) + "/metrics"
    finally:
        server.shutdown()
        server.server_close()


def _families(report: Report) -> Iterator[Any]:
    totals, cache, clients = report["totals"], report["cache"], report["clients"]
    yield _family("counter", "batches", "Batches made.", totals["batches"])
    yield _family("counter", "samples", "Samples made.", totals["samples"])
    yield _family("counter", "batches_moved", "Batches taken from a slow host.", totals["batches_moved"])
    yield _family("counter", "batches_failed", "Batches that ended in an error.", totals["batches_failed"])
    yield _family("counter", "worker_seconds", "The workers' time.", totals["stage_seconds"], "stage")
    yield _family("counter", "workers_lost", "Workers that died or fell silent.", report["workers_lost"])
    yield _family("counter", "cache_hits", "Samples that came from a cache.", cache["hits"])
    yield _family("gauge", "cache_bytes", "In the caches of all hosts.", cache["bytes"])
    yield _family("gauge", "cache_budget_bytes", "The most that they may hold.", cache["budget"])
    yield _family("gauge", "hosts", "Hosts that work for the daemon.", len(report["hosts"]))
    yield _family("gauge", "workers", "Workers that are ready.", len(report["workers"]))
    yield _family("gauge", "batches_pending", "Asked for and not yet made.", sum(each["pending"] for each in clients))
    limits = [each["bottleneck"] or "unknown" for each in clients]
    counts = {limit: limits.count(limit) for limit in ("trainer", "workers", "disk", "transport", "unknown")}
    yield _family("gauge", "streams", "Open streams, by what limits them.", counts, "limit")
    sizes = {shown(each["name"]): each["samples"] for each in report["datasets"]}
    yield _family("gauge", "dataset_samples", "The size of each dataset.", sizes, "dataset")


def _family(kind: str, name: str, meaning: str, values: float | dict[str, Any], label: str = "") -> Any:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    make = CounterMetricFamily if kind == "counter" else GaugeMetricFamily
    if not isinstance(values, dict):
        return make(f"feedline_{name}", meaning, values)
    family = make(f"feedline_{name}", meaning, labels=[label])
    for text, value in values.items():
        family.add_metric([text], value)
    return family
