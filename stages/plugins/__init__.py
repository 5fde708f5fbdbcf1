"""Your own code. `params.yaml` names it as `plugins.<file>:<Name>`."""
