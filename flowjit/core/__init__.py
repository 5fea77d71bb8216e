"""The Tensor, and what every op needs: argument checks, promotion, plans and the registry."""
