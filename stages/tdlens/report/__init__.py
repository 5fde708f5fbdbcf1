"""The `report` stage: from traces to verdicts, figures and the page. Imports no torch."""
