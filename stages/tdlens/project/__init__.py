"""Commands about a whole project: starting one, checking it, planning it and tidying it."""
