def measure() -> None:
    raise NotImplementedError


def measure_spots() -> None:
    raise NotImplementedError
