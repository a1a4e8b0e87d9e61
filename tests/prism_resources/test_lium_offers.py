"""Which offers are taken, and which pods are what was asked for."""

import pytest

from prism_resources.compute.lium.offers import Offer, Wanted
from prism_resources.settings import Settings
from tests.fakes.lium import host


def chosen(rows, **settings):
    offers = [Offer.model_validate(row) for row in rows]
    return [offer.id for offer in Wanted.of(Settings(**settings)).choose(offers)]


@pytest.mark.parametrize(
    ("fields", "is_taken"),
    [
        ({"gpu_count": 1}, True),
        ({"gpu_count": 1, "min_gpu_count_for_rental": None}, True),
        ({"gpu_count": "8", "available_gpu_count": "3"}, True),
        ({"gpu_count": 8}, False),
        ({"gpu_count": 8, "available_gpu_count": 0}, False),
        ({"gpu_count": 8, "available_gpu_count": 8, "min_gpu_count_for_rental": None}, False),
        ({"gpu_count": 8, "available_gpu_count": 8, "min_gpu_count_for_rental": 2}, False),
        ({"machine_name": "8x NVIDIA B200"}, False),
        ({"machine_name": "8xB200", "available_gpu_count": 8}, True),
        ({"machine_name": "NVIDIA GB200"}, False),
        ({"max_cuda_version": 13.0, "tier": "secure"}, True),
        ({"max_cuda_version": "12.8"}, False),
        ({"tier": "spot"}, False),
        ({"price_per_gpu": 8}, True),
        ({"price_per_gpu": 8.01}, False),
    ],
)
def test_one_card_is_taken_only_where_one_can_be_had(fields, is_taken):
    row = {"id": "a", "machine_name": "NVIDIA B200", "price_per_gpu": 5.5, **fields}
    assert chosen([row]) == ["a"] * is_taken


def test_offers_go_by_name_then_width_then_price():
    rows = [
        host("other", "NVIDIA H200", gpus=1, price=1),
        host("wide", price=2),
        host("dear", gpus=1, price=6),
        host("cheap", gpus=1, price=5),
    ]
    assert chosen(rows, pod_gpu_name="b200, H200") == ["cheap", "dear", "wide", "other"]


def test_a_count_stands_for_its_card_unless_a_name_is_set():
    rows = [
        host("b200"),
        host("5090", "NVIDIA GeForce RTX 5090"),
        host("ada", "NVIDIA RTX 6000 Ada Generation"),
        host("pro", "NVIDIA RTX PRO 6000 Blackwell Server Edition"),
    ]
    by_count = {count: chosen(rows, pod_gpu_count=count) for count in (1, 2, 4, 8)}
    assert by_count == {1: ["b200"], 2: ["pro"], 4: ["5090"], 8: ["pro"]}
    assert chosen(rows, pod_gpu_count=4, pod_gpu_name="B200") == ["b200"]


def test_a_bill_over_the_cap_is_a_fault():
    wanted = Wanted.of(Settings(pod_gpu_count=3, max_price_per_gpu_hour=0.7))
    assert wanted.fault_in_bill(3, 2.1) is None
    assert "over the cap" in wanted.fault_in_bill(3, 2.11)


def test_a_host_with_a_warning_comes_after_a_dearer_one_without():
    row = {"machine_name": "NVIDIA B200", "price_per_gpu": 4}
    limited, flaky = {"gpu_power_limited": True}, {"frequent_rent_failures": True}
    rows = [
        {**row, "id": "both", **limited, **flaky, "price_per_gpu": 3},
        {**row, "id": "one", **flaky},
        {**row, "id": "sound", "price_per_gpu": 6},
    ]
    assert chosen(rows) == ["sound", "one", "both"]


def test_a_slow_download_counts_as_the_paid_minutes_that_it_takes():
    def offer(name, price, mbps):
        row = {"id": name, "machine_name": "NVIDIA B200", "price_per_gpu": price}
        return row | {"effective_download_speed_mbps": mbps}

    rows = [offer("crawls", 2, 20), offer("slow", 5, 150), offer("fast", 5.05, "2000")]
    rows += [offer("cheap", 4, 150), offer("unmeasured", 5, None), offer("zero", 5.01, 0)]
    assert chosen(rows) == ["cheap", "fast", "slow", "unmeasured", "zero", "crawls"]
