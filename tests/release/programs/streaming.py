"""A Hadoop Streaming word count: `streaming.py map` or `streaming.py reduce`."""

import sys
from collections import Counter

from call_log import record_call

stage, lines = sys.argv[1], sys.stdin.read().splitlines()
record_call(stage, lines[0])
print(f"reporter:counter:lines,{stage},{len(lines)}", file=sys.stderr)
if stage == "map":
    for word in " ".join(lines).split():
        print(f"{word}\t1")
else:
    for word, count in Counter(line.partition("\t")[0] for line in lines).items():
        print(f"{word}\t{count}")
