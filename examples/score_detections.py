"""Scores detected boxes from COCO's two JSON files, and draws precision against recall."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import kerasx

# The places of the drawn IoU thresholds among COCO's ten.
DRAWN = {0.5: 0, 0.75: 5, 0.9: 8}


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None


def entries(content: Any, key: str, path: Path) -> list[dict[str, Any]]:
    found = content.get(key) if isinstance(content, dict) else None
    if not isinstance(found, list) or not all(isinstance(x, dict) for x in found):
        raise ValueError(f'{path} has no list of "{key}". Pass the truth first, then the results.')
    return found


def numbered_ids(content: Any, key: str, path: Path) -> dict[Any, int]:
    """In the order of the ids, by which pycocotools breaks ties between scores."""
    ids = [x.get("id") for x in entries(content, key, path)]
    if not any(all(isinstance(x, kind) for x in ids) for kind in (int | float, str)):
        raise ValueError(f'{path} needs "{key}" whose ids are all numbers or all strings.')
    return {x: at for at, x in enumerate(sorted(set(ids)))}


def read_row(entry: dict[str, Any], classes: dict[Any, int], is_true: bool) -> list[float]:
    if not isinstance(box := entry["bbox"], list) or len(box) != 4:
        raise ValueError(f'"bbox" is {box!r}, and not [x, y, width, height]')
    # A negative area stands for that of the box.
    rest = [entry.get("iscrowd", 0), entry.get("area", -1)] if is_true else [entry["score"]]
    row = [*box, classes[entry["category_id"]], *rest]
    for x in row:
        if not isinstance(x, int | float) or not math.isfinite(x):
            raise ValueError(f"{x!r} stands where a finite number belongs")
    return row


def read_boxes(truth_path: Path, results_path: Path) -> list[list[list[list[float]]]]:
    """Returns `y_true` and `y_pred`, each with a list of rows per image."""
    truth, results = read_json(truth_path), read_json(results_path)
    images, classes = (numbered_ids(truth, key, truth_path) for key in ("images", "categories"))
    results = {"annotations": results} if isinstance(results, list) else results
    pair = []
    for content, path in (truth, truth_path), (results, results_path):
        rows: list[list[list[float]]] = [[] for _ in images]
        for number, entry in enumerate(entries(content, "annotations", path), 1):
            try:
                for key, known in ("image_id", images), ("category_id", classes):
                    if entry[key] not in known:
                        raise ValueError(f"{truth_path} lists no {key} {entry[key]!r}")
                rows[images[entry["image_id"]]].append(read_row(entry, classes, content is truth))
            except KeyError as error:
                raise ValueError(f"{path}, box {number}: it has no {error}.") from None
            except (TypeError, ValueError) as error:
                raise ValueError(f"{path}, box {number}: {error}.") from None
        pair.append(rows)
    if not any(pair[0]):
        raise ValueError(f"{truth_path} holds no box, so there is nothing to score.")
    return pair


def draw(metric: kerasx.BoxAveragePrecision, path: Path) -> None:
    recall, precision = metric.curves()
    figure = Figure(figsize=(6, 4.5), layout="constrained")
    axis = figure.subplots()
    for threshold, at in DRAWN.items():
        axis.plot(recall, precision[at], label=f"IoU {threshold}: AP {precision[at].mean():.3f}")
    axis.plot(recall, precision.mean(0), "k--", label=f"IoU 0.5 to 0.95: AP {precision.mean():.3f}")
    axis.set(xlabel="recall", ylabel="precision, mean over classes", xlim=(0, 1), ylim=(0, 1.02))
    axis.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truth", type=Path, help="images, categories and annotations")
    parser.add_argument("results", type=Path, help="a list of image_id, category_id, bbox, score")
    parser.add_argument("--resamples", type=int, default=2000, metavar="N")
    parser.add_argument("--output", type=Path, default=Path("demo-output"), metavar="DIR")
    options = parser.parse_args(arguments)
    metric = kerasx.BoxAveragePrecision("xywh", parts=True, name="ap")
    picture = options.output / "precision_recall.png"
    try:
        y_true, y_pred = read_boxes(options.truth, options.results)
        options.output.mkdir(parents=True, exist_ok=True)
        table = kerasx.bootstrap(metric, y_true, y_pred, num_resamples=options.resamples)
        true, found = (sum(map(len, images)) for images in (y_true, y_pred))
        print(f"{len(y_true)} images, {true} true boxes, {found} detections; 95% intervals")
        print(table)
        metric.update_state(y_true, y_pred)
        draw(metric, picture)
    except ValueError as error:
        parser.error(str(error))
    except OSError as error:
        parser.error(f"cannot write to {options.output}: {error.strerror}")
    print(f"Wrote {picture}")


if __name__ == "__main__":
    main()
