"""How an imported dataset's frames differ from those that tdlens records."""

from typing import Any

from tdlens.envs.settings import Emulator

_SCREEN = (210, 160)
_POOLING = ("AtariPreprocessing", "MaxAndSkip", "AtariWrapper")


def differences(spec: Any, frame: tuple[int, ...], jpeg: bool) -> list[str]:
    """`spec` is the dataset's `EnvSpec`, if it has one; `frame` is the shape of a stored frame."""
    found = ["its frames were stored as JPEG, which blurs them."] if jpeg else []
    atari = spec is not None and "ale_py" in str(spec.entry_point)
    wrappers = [wrapper.name for wrapper in spec.additional_wrappers] if spec else []
    pooled = any(word in name for name in wrappers for word in _POOLING)
    if len(frame) >= 2 and (atari or frame[:2] == _SCREEN) and not pooled:
        found.append(
            "its frames are single Atari screens, not the maximum of the last two. Objects that "
            "the game draws on every other screen, such as the rocks of Asteroids, may be missing."
        )
    if atari:
        ours, theirs = Emulator(), spec.kwargs
        if (sticky := theirs.get("repeat_action_probability", ours.sticky)) != ours.sticky:
            found.append(f"actions stick with probability {sticky}, not {ours.sticky}.")
        if (skip := theirs.get("frameskip", ours.frame_skip)) != ours.frame_skip and not pooled:
            found.append(f"its frame skip is {skip}, not {ours.frame_skip}.")
    return found
