import pytest

from prism_core.errors import PrismError
from prism_services.scoring.anchors import catalogue
from prism_services.scoring.seed_variance import replicate
from tests.support.rows import spent
from tests.support.toys import toy


@pytest.mark.slow
@pytest.mark.long
def test_three_seeds_are_trained_outside_the_competition_and_their_spread_is_published(platform):
    shown = []
    variance = replicate(platform, platform.compute, toy(), seeds=3, progress=shown.append)
    assert variance.replicates == 3
    assert variance.sigma["org.g1.bits_per_byte_prose"] > 0
    assert variance.items["org.g1.bits_per_byte_prose"] == 12
    assert 0 < variance.score_mean < 1_000_000
    assert catalogue(platform).seed_variance.sigma == variance.sigma
    assert any(text.startswith("run 3 of 3: ") for text in shown)
    assert spent(platform.store) == {0}
    assert platform.compute.local("evals").pods() == []


def test_ctrl_c_releases_the_pod_and_stores_nothing(platform):
    pods = platform.compute.local("evals").pods

    def interrupt_once_a_pod_runs(_):
        if pods():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        replicate(platform, platform.compute, toy(), seeds=3, progress=interrupt_once_a_pod_runs)
    assert pods() == []
    assert catalogue(platform).seed_variance is None


def test_two_seeds_are_too_few(platform):
    with pytest.raises(PrismError, match="at least 3"):
        replicate(platform, platform.compute, toy(), seeds=2)
