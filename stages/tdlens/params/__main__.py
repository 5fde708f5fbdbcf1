"""`make repro` runs this before DVC, whose own reading of a faulty file may hang or crash."""

import sys

from tdlens.errors import UserError
from tdlens.params import load_params

if __name__ == "__main__":
    try:
        load_params()
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
