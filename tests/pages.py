"""Checking a report's files, and comparing the reports of two projects."""

import re

import numpy as np
import polars as pl
from PIL import Image


def reports_of(project):
    """Each file's bytes, without the page's rows that name the project's own commits."""
    found = project.files("reports")
    return {
        name: re.sub(rb'<tr class="commit">.*', b"", data) if name.endswith(".html") else data
        for name, data in found.items()
    }


def assert_three_forms(png):
    """The PNG has ink, the PDF is whole, and the CSV has the numbers of every panel."""
    with Image.open(png) as image:
        assert (np.asarray(image.convert("L")) < 200).mean() > 0.005, png
    pdf = png.with_suffix(".pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and pdf.rstrip().endswith(b"%%EOF") and b"/Font" in pdf, png
    table = pl.read_csv(png.with_suffix(".csv"), infer_schema_length=None)
    assert len(table) and table["series"].null_count() == 0, png
    assert table["y"].is_finite().fill_null(False).all(), png
    # Panels are lettered from (a), unless there is only one.
    letters = sorted(set(table["panel"].str.extract(r"\(([a-z])\) ").drop_nulls()))
    assert letters == [chr(ord("a") + place) for place in range(len(letters))], png
