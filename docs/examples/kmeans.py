"""Clusters of points, one to a line: python kmeans.py --clusters=2 points.txt"""

from typing import ClassVar

import numpy as np

import mincepie
from mincepie import launcher, mapreducer


def parse(key, line):
    if line:
        yield key, np.array(line.split(), float)


class Nearest(mapreducer.BasicMapper):
    def __init__(self, centres):
        self.centres = centres

    def map(self, key, point):
        yield int(np.linalg.norm(self.centres - point, axis=1).argmin()), point


@mapreducer.REGISTER_DEFAULT_JOB
class KMeans(mapreducer.BasicJob):
    clusters = 2
    parameters: ClassVar = {"clusters": "The number of clusters."}

    def run(self, input):
        points = mincepie.run(parse, None, input, reader="FileReader")  # parsed only once
        centres = np.array(list(mincepie.run(input=points, limit=self.clusters).values()))
        for _ in range(100):
            means = mincepie.run(Nearest(centres), "MeanReducer", points)
            previous = centres
            centres = np.array([means.get(index, centre) for index, centre in enumerate(previous)])
            if np.allclose(previous, centres):
                break
        return dict(enumerate(centres))


if __name__ == "__main__":
    launcher.launch()
