"""Comparing the reports of two projects."""

import re


def reports_of(project):
    """Each file's bytes, without the page's rows that name the project's own commits."""
    found = project.files("reports")
    return {
        name: re.sub(rb'<tr class="commit">.*', b"", data) if name.endswith(".html") else data
        for name, data in found.items()
    }
