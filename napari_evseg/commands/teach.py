def teach() -> None:
    raise NotImplementedError
