"""Auditing a model folder on a lot. It needs no project, and writes only the page and its table."""

import gc
from collections import Counter
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import loky
import numpy as np

from defectflow.data.learned import Learned
from defectflow.data.listing import list_files
from defectflow.data.lot import COPY, Lot, LotSource
from defectflow.data.renaming import Renaming
from defectflow.errors import InputError
from defectflow.evaluation.audited import AuditedModel
from defectflow.evaluation.caveats import caveats
from defectflow.evaluation.lot_figures import figures, folder_figures, subfolders
from defectflow.evaluation.predictions import score_models
from defectflow.files import write_atomically
from defectflow.report.audit_page import render
from defectflow.report.parts_table import as_csv, part_rows
from defectflow.report.pictures import Painter
from defectflow.results.audit import AuditResult
from defectflow.runtime import Card, ModelError
from defectflow.runtime.images import is_image
from defectflow.steps.audit_against import Opponent, Rival


def audit(folder: Path, source: LotSource, opponent: Opponent | None, page: Path) -> AuditResult:
    """Score the model in `folder` on a lot, and write the page and, beside it, the table of all parts."""
    files = [file for file in list_files(source.root) if is_image(file)]
    try:
        source = _as_trained(source, Card.load(folder), Learned.load(folder))
        renaming = Renaming(source.params.classes)
        model = AuditedModel(folder, (), renaming)
        rival = Rival(opponent, model, renaming) if opponent else None
    except ModelError as error:
        raise InputError(str(error)) from error
    # Another process reads the labels, whose libraries take seconds to import, while this one starts on the images.
    with loky.ProcessPoolExecutor(1, initializer=gc.set_threshold, initargs=gc.get_threshold()) as reader:
        reading = reader.submit(replace(source, spelling=model.card.classes).read)
        if not source.split:
            model.inspect(source.root, takewhile(lambda _: not reading.done(), files))
        lot = reading.result()
        reader.submit(gc.freeze)  # or it would collect all that it imported on the way out
    return audit_lot(model, lot, rival, page)


def _as_trained(source: LotSource, card: Card, learned: Learned | None) -> LotSource:
    """Read labels as the model's own training data was read, as far as the user has not said otherwise."""
    learned = learned or Learned([])
    given = source.params
    good_classes = (given.good_classes, learned.good_classes, card.good_classes or None)
    changes = {
        "classes": learned.classes | given.classes,
        "folder_labels": learned.folder_labels | given.folder_labels,
        "good_classes": next((names for names in good_classes if names is not None), None),
    }
    optional = (*learned.classes, *learned.folder_labels, *(learned.good_classes or card.good_classes))
    return replace(source, params=given.model_copy(update=changes), optional=optional)


def audit_lot(model: AuditedModel, lot: Lot, rival: Rival | None, page: Path) -> AuditResult:
    """Do the audit on a lot that has been read."""
    contest = rival.contest(lot) if rival else None
    model.inspect(lot.root, (each.file for each in lot.files if each.reason not in (COPY, "unlabelled")))
    scored = score_models([model.predictions(lot.examples)], lot.examples, lot.good_classes, model.rules_for(lot))[0]
    evidence = scored.evidence
    seen = model.has_seen(lot.examples)
    rows = lot.rows()
    whole = figures(evidence)
    result = AuditResult(
        whole.test,
        whole.bounds,
        whole.counts,
        model=str(model.folder),
        sha256=model.card.sha256,
        fingerprint=model.fingerprint,
        threshold=model.card.threshold,
        lot=str(lot.root),
        lot_sha256=lot.sha256,
        left_out=dict(Counter(each.reason for each in lot.files if each.reason)),
        learned=[file for file, row in rows.items() if seen[row]] if model.learned else None,
        unseen=figures(evidence.select(np.flatnonzero(~seen))) if 0 < seen.sum() < len(seen) else None,
        folders=folder_figures(evidence, subfolders(rows)),
        against=contest.result if contest else None,
        notes=[],
        findings=lot.findings,
        report=str(page),
        table=str(page.with_suffix(".csv")),
    )
    result = replace(result, notes=caveats(result, lot, evidence, int(seen.sum())))
    parts = part_rows(lot, model, evidence, contest.verdicts if contest else None)
    table = as_csv(parts)
    painter = Painter(model.card, model.folder)
    write_atomically(page, render(result, lot, scored, painter, parts, table))
    write_atomically(Path(result.table), table)
    return result
