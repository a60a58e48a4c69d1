"""For each word, the files that use it: python inverted_index.py books/"""

import re
from pathlib import Path

from mincepie import launcher, mapreducer


@mapreducer.REGISTER_DEFAULT_MAPPER
class WordsInFile(mapreducer.BasicMapper):
    def map(self, index, name):
        for word in set(re.findall(r"\w+", Path(name).read_text("utf-8").lower())):
            yield word, name


# Values arrive in input order, so each list of names is already sorted.
mapreducer.REGISTER_DEFAULT_REDUCER(mapreducer.IdentityReducer)

if __name__ == "__main__":
    launcher.launch()
