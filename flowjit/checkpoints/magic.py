"""The first bytes of an exported program's file, which `flow.load` must recognise too."""

# As in PNG, the high bit and the line ending show a file that was copied as text.
PROGRAM = b"\x89FLOWJIT\r\n\x1a\n"
