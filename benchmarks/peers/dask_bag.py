"""dask.bag on its multiprocessing scheduler, which opens no port."""

import operator
import sys
from typing import Any

import dask.bag

from benchmarks import user_code
from benchmarks.peers import list_files, write_tsv


def main() -> None:
    case, source, output = sys.argv[1:]
    bag: Any = dask.bag
    if case == "calls":
        numbers = bag.range(int(source), npartitions=8)
        result = numbers.foldby(lambda number: number % 10, operator.add, 0, operator.add, 0)
    elif case == "groups":
        pairs = bag.read_text(list_files(source)).map(user_code.parse_user_line)
        groups = pairs.groupby(operator.itemgetter(0))
        result = groups.starmap(
            lambda user, rows: (user, user_code.compute_median([number for _, number in rows]))
        )
    elif case == "prices":
        rows = bag.read_text(list_files(source)).filter(user_code.is_price_row)
        result = rows.map(user_code.format_price_change).frequencies()
    else:
        result = bag.read_text(list_files(source)).map(str.split).flatten().frequencies()
    write_tsv(output, sorted(result.compute()))


if __name__ == "__main__":
    main()
