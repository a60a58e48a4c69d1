"""The workloads in other tools. Usage of each module: python -m MODULE CASE INPUT OUTPUT"""

import os
from collections.abc import Iterable
from typing import Any


def list_files(directory: str) -> list[str]:
    return [os.path.join(directory, name) for name in sorted(os.listdir(directory))]


def write_tsv(path: str, pairs: Iterable[tuple[Any, Any]]) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(
            "\t".join(map(str, (*key, value))) + "\n" if type(key) is tuple else f"{key}\t{value}\n"
            for key, value in pairs
        )
