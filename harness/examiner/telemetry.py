"""The loss curve that miner code reports. It is shown, and never scored as a measurement."""

from harness.protocol.report import LossPoint, Telemetry

MAX_POINTS = 2048


class LossSeries:
    """Past MAX_POINTS every second point is dropped, so the curve stays evenly spaced."""

    def __init__(self) -> None:
        self.last_loss: float | None = None
        self._points: list[LossPoint] = []
        self._count = 0
        self._stride = 1

    def add(self, point: LossPoint, *, at_secs: float) -> None:
        if self._count % self._stride == 0:
            self._points.append(point.model_copy(update={"at_secs": round(at_secs, 3)}))
        self._count += 1
        if len(self._points) > MAX_POINTS:
            self._points = self._points[::2]
            self._stride *= 2
        self.last_loss = point.loss

    def summary(self, finish_reason: str) -> Telemetry:
        return Telemetry(
            finish_reason=finish_reason, report_count=self._count, loss_series=self._points
        )
