"""The one kind of error that is shown without a traceback."""


class UserError(Exception):
    """A problem that the user can mend. The message names the cause and the fix."""
