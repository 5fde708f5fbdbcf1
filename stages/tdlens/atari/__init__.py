"""The emulator protocol and RAM annotations."""
