import pytest

from prism_core.errors import OperatorFault, PrismError, Refusal
from prism_core.intake import new_files_patch
from prism_core.recipe import LIVE
from prism_resources.pin.public_patches import read_public_patches, stage_public_patches
from tests.harness.test_index_proxy import Reply, running_index, sha256

PATCH = new_files_patch({"model.py": "WIDTH = 64\n"})


def test_the_recipes_patch_is_required_and_is_staged_only_by_its_hash(platform, tmp_path):
    with running_index() as server:
        urls = {sha256(PATCH): f"{server.origin}/patch"}
        home, recipe = platform.home, LIVE.model_copy(update={"public_patches": urls})
        with pytest.raises(OperatorFault, match="stage it with `prism pin`"):
            read_public_patches(home, recipe)
        with pytest.raises(PrismError, match="Give a copy with `--public-patch FILE`"):
            stage_public_patches(home, recipe, [], len)
        server.replies["/patch"] = Reply(PATCH + b"\n")
        with pytest.raises(PrismError, match="does not have the SHA-256"):
            stage_public_patches(home, recipe, [], len)
        server.replies["/patch"] = Reply(PATCH)
        assert stage_public_patches(home, recipe, [], len) == [sha256(PATCH)]
    assert read_public_patches(home, recipe) == {sha256(PATCH): PATCH}
    assert stage_public_patches(home, recipe, [], len) == [sha256(PATCH)]  # with no server

    next(home.public_patches.iterdir()).write_bytes(PATCH[:-5])
    with pytest.raises(OperatorFault, match=sha256(PATCH)):
        read_public_patches(home, recipe)
    (tmp_path / "page.html").write_text("<html>")
    with pytest.raises(Refusal):
        stage_public_patches(home, recipe, [str(tmp_path / "page.html")], len)
