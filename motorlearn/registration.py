"""The environments' ids."""


def register_environments() -> None:
    """Register every environment with Gymnasium, importing none of them."""
