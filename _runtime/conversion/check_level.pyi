def is_value_buffer(values: object, length: int) -> bool: ...
def scan_level(
    positions: object,
    n_fibers: int,
    columns: tuple[object, ...],
    sizes: tuple[int, ...],
    n_keys: int,
) -> int: ...
