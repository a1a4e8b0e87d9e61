"""Installs the packages that a patch asks for."""

from harness.examiner.heartbeat import Heartbeat
from harness.protocol.layout import RunFolder
from harness.protocol.order import Order, Phase
from harness.protocol.report import Dependencies


def install_dependencies(
    folder: RunFolder, order: Order, phase: Phase, heartbeat: Heartbeat
) -> Dependencies | None:
    return None
