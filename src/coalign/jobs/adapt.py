"""Train on a labelled table, predict an unlabelled one, and report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coalign.adapt import DomainAdaptiveClassifier
from coalign.adapt.classifier import Method
from coalign.adapt.labels import MAX_CLASSES
from coalign.io.tables import write_csv
from coalign.jobs.comparison import MAX_ROWS, compare
from coalign.jobs.datasets import Dataset, read_domains
from coalign.jobs.monitor import MODEL, REPORT, Monitor, listing
from coalign.jobs.predict import prediction_table, score
from coalign.report.adaptation import write_report
from coalign.storage import ResultFolder

_LEAST_CERTAIN = 12


def run(
    source_path: Path,
    target_path: Path,
    label: str,
    ids: Sequence[str],
    out: ResultFolder,
    method: Method,
    device: str,
    seed: int,
    monitor: Monitor,
) -> None:
    source, target = read_domains(source_path, target_path, label, ids)
    left_out, labelled = target.left_out | source.left_out, source.labels != ""
    _check_classes(source, label)
    monitor.say(f"Features ({source.features.shape[1]}): {listing(source.features.columns)}")
    monitor.say(f"Left out: {listing(f'{name} ({why})' for name, why in left_out.items()) or 'nothing'}")
    if not labelled.all():
        monitor.say(f"Skipped {(~labelled).sum()} rows of {source.path} that have no label.")
        source.features, source.labels = source.features[labelled], source.labels[labelled]

    model = DomainAdaptiveClassifier(method, device=device, random_state=seed)
    with monitor.stage("Training") as progress:
        model.fit(source.features, source.labels, X_target=target.features, progress=progress)
    probabilities = model.predict_proba(target.features)
    predictions = prediction_table(target, model.classes_, probabilities)

    assert model.columns_ is not None
    samples = [
        data.features.sample(min(MAX_ROWS, len(data.features)), random_state=seed) for data in (source, target)
    ]
    before, map_before = compare(*map(model.columns_.encode, samples), model.columns_.encoded_names, seed)
    after, map_after = compare(*map(model.transform, samples), None, seed)
    monitor.say(before["verdict"])
    figures = {
        "source": {"name": source.path.name, "rows": len(source.labels)},
        "target": {"name": target.path.name, "rows": len(target.labels)},
        "method": method,
        "seed": seed,
        "score": score(target, model.classes_, probabilities, monitor),
        "shift_before": before,
        "shift_after": {name: after[name] for name in ("statistic", "separability")},
        "classes": _shares(source, predictions, model.classes_),
        "least_certain": _least_certain(target, model.classes_, probabilities),
        "training": model.history_,
        "features": list(source.features.columns),
        "left_out": left_out,
    }
    with out.writing(figures) as folder:
        write_csv(predictions, folder / "predictions.csv")
        model.save(folder / MODEL, notes={"label": label, "identifiers": [*ids, *target.identifiers]})
        write_report(folder / REPORT, figures, {"Before": map_before, "After": map_after})
    monitor.say(f"Wrote {out.path / 'predictions.csv'}. Open {out.path / REPORT} for the report.")


def _check_classes(source: Dataset, label: str) -> None:
    labels = source.labels[source.labels != ""]
    classes, place = pd.unique(labels), f"{source.path}, column {label!r}"
    if len(classes) < 2:
        found = f"only one class, {classes[0]!r}" if len(classes) else "no labels"
        raise ValueError(f"{place}: it has {found}. At least two classes are needed.")
    if len(classes) > min(MAX_CLASSES, max(20, len(labels) // 2 if len(labels) > 200 else len(labels) * 0.9)):
        raise ValueError(
            f"{place}: {len(classes)} different labels in {len(labels)} rows look like measurements or names, not "
            f"classes. The limit is {MAX_CLASSES} classes."
        )


def _shares(source: Dataset, predictions: pd.DataFrame, classes: np.ndarray) -> list[dict[str, Any]]:
    known, predicted = (
        pd.Series(each).value_counts(normalize=True) for each in (source.labels, predictions["prediction"])
    )
    return [{"label": name, "source": known[name], "predicted": predicted.get(name, 0.0)} for name in classes]


def _least_certain(target: Dataset, classes: np.ndarray, probabilities: np.ndarray) -> list[dict[str, Any]]:
    rows = []
    for row in probabilities.max(1).argsort(kind="stable")[:_LEAST_CERTAIN]:
        best, second = classes[(-probabilities[row]).argsort(kind="stable")[:2]]
        name = ", ".join(map(str, target.identifiers.iloc[row]))
        rows.append(
            {
                "row": int(row) + 1,
                "name": name,
                "prediction": best,
                "second": second,
                "confidence": probabilities[row].max(),
            }
        )
    return rows
