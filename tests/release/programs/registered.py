"""A program in the 2013 style: registered classes, a flag of its own and `launcher.launch()`."""

import gflags
from call_log import record_call

from mincepie import launcher, mapreducer

gflags.DEFINE_integer("weight", 1, "The value of each word.")


@mapreducer.REGISTER_DEFAULT_MAPPER
class WordMapper(mapreducer.BasicMapper):
    def map(self, key, path):
        record_call("map", key)
        self.count("counted files")
        with open(path) as file:
            for word in file.read().split():
                yield word, gflags.FLAGS.weight


@mapreducer.REGISTER_DEFAULT_REDUCER
class TotalReducer(mapreducer.BasicReducer):
    def combine(self, key, values):
        return sum(values)

    def reduce(self, key, values):
        record_call("reduce", key)
        self.count("counted keys")
        return sum(values)


if __name__ == "__main__":
    launcher.launch()
