import json

import coco
import pytest
import score_detections
from support import close

PAIR = coco.scenes(0)


def run(folder, truth, results, encoding="utf-8"):
    paths = [folder / "truth.json", folder / "results.json"]
    for path, content in zip(paths, (truth, results), strict=True):
        path.write_text(json.dumps(content), encoding)
    score_detections.main([*map(str, paths), "--resamples", "200", "--output", str(folder)])


@pytest.mark.in_turn
def test_it_prints_the_numbers_of_pycocotools(tmp_path, capsys):
    truth, results = coco.as_json(*PAIR)
    truth["images"].reverse()
    run(tmp_path, truth, results, "utf-8-sig")
    values = [line.split()[1] for line in capsys.readouterr().out.splitlines()[2:14]]
    close(values, coco.twelve(coco.evaluated(*PAIR)), atol=1e-4)
    assert (tmp_path / "precision_recall.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 99}, "lists no image_id 99"),
        ({"category_id": 99}, "lists no category_id 99"),
        ({"bbox": [1, 2]}, "[x, y, width, height]"),
        ({"score": None}, "results.json, box 1"),
        ({"score": float("nan")}, "results.json, box 1"),
        (None, "Pass the truth first"),
    ],
)
def test_a_bad_file_is_named(tmp_path, capsys, change, message):
    truth, results = coco.as_json(*PAIR)
    with pytest.raises(SystemExit):
        run(tmp_path, *((truth, [results[0] | change]) if change else (results, truth)))
    assert message in capsys.readouterr().err
