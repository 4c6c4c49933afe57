"""Runs the tensorflow-addons side of each row of docs/migration.md, and records its values."""

import json

import numpy as np
from addons.legacy import import_addons
from migration_rows import ADDONS_VALUES, ROWS, batches, names_on_the_page

tfa, keras = import_addons()


def value_of(call, y_true, y_pred):
    made = eval(call, {"tfa": tfa, "y_true": y_true, "y_pred": y_pred, **names_on_the_page(keras)})
    made = made(y_true, y_pred) if callable(made) else made
    return np.squeeze(made).astype(float).round(7).tolist()


if __name__ == "__main__":
    values = {}
    for row in ROWS:
        if row.library == "tfa":
            values.setdefault(row.theirs, {})[row.form] = [
                value_of(row.theirs, *x) for x in batches(row)
            ]
    lines = (f"{json.dumps(call)}: {json.dumps(found)}" for call, found in values.items())
    ADDONS_VALUES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
