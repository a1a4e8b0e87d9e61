"""The learning curve: the loss of each weight snapshot on some held-out texts."""

import random

from harness.examiner.answers import answer_losses
from harness.examiner.candidate import Candidate
from harness.examiner.spans import FINAL_WEIGHTS, Claimed
from harness.protocol.exam import Curve, CurveAnswer, CurvePoint, Loss
from harness.protocol.layout import RunFolder
from harness.protocol.report import Snapshots


def answer_curve(
    candidate: Candidate, request: Curve, folder: RunFolder, rng: random.Random
) -> tuple[CurveAnswer, list[Claimed]]:
    """Also returns claims to audit: for each snapshot, those on a text drawn for it alone."""
    if not folder.snapshot_list.exists():
        return CurveAnswer(points=[]), []
    snapshots = Snapshots.read(folder.snapshot_list)
    stages = [(folder.snapshot(n).name, budget) for n, budget in enumerate(snapshots.taken)]
    stages.append((FINAL_WEIGHTS, snapshots.final))
    texts = [Loss(id=str(number), text=text) for number, text in enumerate(request.texts)]
    audited = dict(
        zip(rng.sample(stages, len(stages)), rng.sample(texts, len(texts)), strict=False)
    )

    points, claims = [], []
    for stage in stages:
        weights, budget = stage
        usable = not candidate.out_of_time and candidate.use_weights(weights)
        answered = answer_losses(candidate, texts, None) if usable else {}
        points.append(CurvePoint(budget=budget, losses=[answered.get(text.id) for text in texts]))
        chosen = candidate.tokenizer.encode(audited[stage].text) if stage in audited else None
        claims += [claim for claim in candidate.take_claims() if list(claim.span.ids) == chosen][:1]
    candidate.use_weights(FINAL_WEIGHTS)
    return CurveAnswer(points=points), claims
