"""Writes PAIRS to each output that the arguments name, and the special cases below."""

import sys
from pathlib import Path

import mincepie
from mincepie import Items

PAIRS = {"apple": 3, 'naïve, "quoted"': -1, "tab\tand\nnewline": 2**40}
TWO_PART_PAIR_COUNT = 2**18 + 1


def write_output(input, output, **options):
    return mincepie.run(input=input, output=output, launch="inline", **options)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        write_output(PAIRS, name)
    for writer in ("MRJobWriter", "BasicWriter", "FileWriter"):
        write_output({"apple": 3, "pear": [1]}, f"{writer}.txt", writer=writer)
    write_output(Items(range(TWO_PART_PAIR_COUNT)), "two_parts.tsv.gz/")
    Path("sales.csv").write_text("Item,Amount\napple,1.5\npear,2\n")
    rows = write_output("sales.csv", "rows.pkl", reader="CsvReader")
    write_output(rows, "row_list.pkl", values_only=True)
    write_output({"result": rows}, "result.pkl")
