"""Serves Prometheus. Gauges are read from the store at each scrape, so all API processes agree."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from prism_resources.clock import now_ms
from prism_resources.platform import Platform
from prism_services.operations.health import vitals_of
from prism_services.runs.schedule import IN_LINE

BUCKETS_S = (0.005, 0.025, 0.1, 0.5, 2.5, 10)

router = APIRouter()


@router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
def prometheus(request: Request) -> Response:
    """Get the queue, pod, epoch and request metrics, in Prometheus' text format."""
    return Response(generate_latest(request.app.state.registry), media_type=CONTENT_TYPE_LATEST)


@dataclass(eq=False)
class StoreGauges(Collector):
    platform: Platform

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with self.platform.store.read() as tx:
            counts, pods = tx.submissions.counts(), len(tx.runs.unreleased())
            oldest_ms = tx.submissions.oldest_ms(IN_LINE)
            epoch, sealed = tx.epochs.newest(), tx.epochs.newest_delivered()
        by_status = GaugeMetricFamily("prism_submissions", "Submissions.", labels=["status"])
        for status, count in counts.items():
            by_status.add_metric([status], count)
        yield by_status
        health = vitals_of(self.platform.home)
        ages = GaugeMetricFamily("prism_duty_age_seconds", "Since it succeeded.", labels=["duty"])
        limits = GaugeMetricFamily("prism_duty_limit_seconds", "Its oldest age.", labels=["duty"])
        for name, duty in health.duties.items():
            ages.add_metric([name], math.inf if duty.age_s is None else duty.age_s)
            limits.add_metric([name], duty.limit_s)
        yield from (ages, limits)
        waited_s = 0 if oldest_ms is None else (now_ms() - oldest_ms) / 1000
        for name, meaning, value in (
            ("pods", "Pods not yet confirmed gone.", pods),
            ("pods_limit", "Pods allowed at once.", self.platform.settings.pods_at_once),
            ("queue_oldest_seconds", "Age of the first submission in the queue.", waited_s),
            ("free_disk_bytes", "For the home and the checkpoints.", health.free_disk_bytes),
            ("epoch", "The newest epoch seen.", epoch.number if epoch else None),
            ("sealed_epoch", "The newest epoch delivered.", sealed.number if sealed else None),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"prism_{name}", meaning, value)


def request_times(registry: CollectorRegistry) -> Histogram:
    return Histogram(
        "prism_http_request_seconds",
        "Requests that this process answered.",
        ["method", "route", "status"],
        buckets=BUCKETS_S,
        registry=registry,
    )
