"""What makes learning fast, and every private torch call.

Nothing here defines a method. Each piece is tested against its plain definition.
"""
