from collections.abc import Callable

def is_value_buffer(values: object, length: int) -> bool: ...
def scan_level(
    positions: object,
    n_fibers: int,
    columns: tuple[object, ...],
    sizes: tuple[int, ...],
    n_keys: int,
    run_stretches: Callable[[int, Callable[[slice], object]], None],
) -> int: ...
def same_indices(one: object, other: object) -> bool: ...
