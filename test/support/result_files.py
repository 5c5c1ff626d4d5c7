"""Readers for the files that the commands write."""

import csv
import json
from pathlib import Path


def read_rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def read_summary(directory="out"):
    return json.loads(Path(directory, "summary.json").read_text())
