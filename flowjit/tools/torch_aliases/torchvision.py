"""As `torch`, beside this file."""

from flowjit.tools.aliases import install

install(__name__)
