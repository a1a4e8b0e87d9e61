"""Which installs the list of packages lets through. The test stands for pip."""

import random
import re

import httpx
import pytest

from harness.examiner.install.index_proxy import IndexProxy
from harness.examiner.install.package_list import PackageList
from harness.protocol.order import PackageRules
from tests.harness.test_dependencies import sdist, wheel
from tests.harness.test_index_proxy import Reply, running_index

BULK = f"# {random.Random(0).randbytes(20_000).hex()}"


@pytest.fixture
def index():
    with running_index() as index:
        yield index


def install(index, *projects, same_as=None):
    """Fetches each project's newest file. Returns the breach, and the files."""
    rules = PackageRules(listed=["Flash_Attn"], unlisted_bytes=5000, same_as=same_as)
    proxy = IndexProxy(index.url, limit_bytes=1 << 30, packages=(listed := PackageList(rules)))
    with proxy.serving() as path, httpx.Client(transport=httpx.HTTPTransport(uds=str(path))) as pip:
        for project in projects:
            for link in re.findall(
                'href="([^"#]+)', pip.get(f"http://index/simple/{project}/").text
            )[-1:]:
                pip.get(f"http://index{link}")
    return listed.breach(), proxy.downloads


def publish(index, project, file):
    index.publish(*file)
    index.replies[f"/simple/{project}/"] = index.replies.pop(
        f"/simple/{file[0].partition('-')[0]}/"
    )


def test_listed_projects_and_all_that_they_require_are_free(index):
    publish(index, "flash-attn", wheel("flash_attn", BULK, requires=["einops>=1; extra == 'x'"]))
    index.publish(*wheel("einops", BULK, requires=["kernel"]))
    index.publish(*sdist("kernel", BULK, build_requires=["builder>=2"]))
    index.publish(*wheel("builder", BULK))
    index.publish(*wheel("small"))
    assert install(index, "builder", "kernel", "einops", "flash-attn", "small")[0] is None
    reason, message = install(index, "einops", "small")[0]
    assert reason == "unlisted_packages" and "(einops, small)" in message


def test_an_unlisted_project_gains_nothing_by_requiring_or_by_its_page(index):
    index.publish(*wheel("small", requires=["weights"]))
    index.publish(*wheel("weights", BULK, requires=["flash-attn"]))
    assert install(index, "small", "weights")[0][0] == "unlisted_packages"
    index.replies["/simple/names/"] = Reply(f'<a href="/gone/{BULK[2:]}.whl">x</a>'.encode())
    assert install(index, "names")[0][0] == "unlisted_packages"


def test_a_second_install_gets_the_same_files_or_fails(index):
    index.publish(*wheel("helper"))
    _, first = install(index, "helper")
    index.publish(*wheel("helper", "NEWER = 1", release="2.0"))
    assert install(index, "helper", same_as=first) == (None, first)
    publish(index, "flash-attn", wheel("flash_attn"))  # which the first machine had already
    assert install(index, "helper", "flash-attn", same_as=first)[0] is None
    index.publish(*wheel("late"))
    assert install(index, "helper", "late", same_as=first)[0][0] == "packages_changed"
    index.publish(*wheel("helper", "CHANGED = 1"))
    assert install(index, "helper", same_as=first)[0][0] == "packages_changed"
