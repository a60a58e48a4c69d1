"""An MRJob of two steps. With --raw, its first mapper opens each file itself."""

from call_log import record_call
from mrjob.job import MRJob
from mrjob.step import MRStep


class WordsByCount(MRJob):
    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--raw", action="store_true")

    def steps(self):
        mapper = {"mapper_raw": self.map_file} if self.options.raw else {"mapper": self.map_line}
        return [
            MRStep(**mapper, combiner=self.combine_counts, reducer=self.reduce_counts),
            MRStep(reducer=self.reduce_words),
        ]

    def map_file(self, path, uri):
        with open(path) as file:
            yield from self.map_line(None, file.read())

    def map_line(self, _, line):
        record_call("map", line)
        self.increment_counter("calls", "map")
        for word in line.split():
            yield word, 1

    def combine_counts(self, word, counts):
        yield word, sum(counts)

    def reduce_counts(self, word, counts):
        record_call("reduce", word)
        yield sum(counts), word

    def reduce_words(self, count, words):
        record_call("second_reduce", count)
        yield count, sorted(words)


if __name__ == "__main__":
    WordsByCount.run()
