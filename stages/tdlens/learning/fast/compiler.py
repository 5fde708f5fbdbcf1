"""For the server that workers fork from, so that it pays for this import once.

`torch.optim` and `torch.func` import the compiler on their first use, which takes each job seconds.
"""

import torch._dynamo  # noqa: F401
