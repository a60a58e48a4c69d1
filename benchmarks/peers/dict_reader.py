"""The TopUsers job as a serial loop over csv.DictReader."""

import csv
import sys
from collections import Counter

from benchmarks.peers import list_files, write_tsv


def main() -> None:
    source, output = sys.argv[2:]
    seen_ids = set()
    scores: Counter[int] = Counter()
    for path in list_files(source):
        with open(path, newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                if row["Id"] not in seen_ids and row["OwnerUserId"]:
                    scores[int(row["OwnerUserId"])] += int(row["Score"])
                seen_ids.add(row["Id"])
    write_tsv(output, sorted(scores.items(), key=lambda pair: (-pair[1], pair[0]))[:10])


if __name__ == "__main__":
    main()
