"""`flowjit run` puts this folder on the path, where a program's child processes find it too."""

from flowjit.tools.aliases import install

install(__name__)
