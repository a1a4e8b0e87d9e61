import pytest

from prism_core.errors import PrismError
from prism_services.operations.backup import back_up, restore


@pytest.mark.slow
def test_a_restore_fills_an_empty_artifact_folder_and_refuses_one_in_use(make_platform, tmp_path):
    old = make_platform()
    (old.home.checkpoints / "id").mkdir(parents=True)
    (old.home.checkpoints / "id/shard").write_text("weights")
    back_up(old, tmp_path / "backup.tar")
    ((volume := tmp_path / "volume") / "lost+found").mkdir(parents=True)  # as a new disk has
    restore(make_platform(home=tmp_path / "new", artifact_dir=volume), tmp_path / "backup.tar")
    assert (volume / "id/shard").read_text() == "weights"
    with pytest.raises(PrismError, match="would be lost"):
        restore(
            make_platform(home=tmp_path / "third", artifact_dir=volume), tmp_path / "backup.tar"
        )
