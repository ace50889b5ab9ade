from collections.abc import Callable, Sequence

def run_functions(
    functions: Sequence[Callable[[], object]], cancel: Callable[[], object]
) -> None: ...
