"""Features of .npy files, in batches: python features.py --model=w.npy --output=f.parquet in/"""

import numpy as np
from absl import flags

from mincepie import launcher, mapreducer

MODEL = flags.DEFINE_string("model", None, "A matrix of weights.", required=True)


@mapreducer.REGISTER_DEFAULT_MAPPER
class Features(mapreducer.BasicMapper):
    batch_size = 32

    def setUp(self):
        # Once in each worker. With several GPUs, pick one by self.worker_index.
        self.weights = np.load(MODEL.value)

    def map_batch(self, indexes, names):
        batch = np.stack([np.load(name) for name in names])
        self.count("batches")
        return zip(names, np.maximum(batch @ self.weights, 0), strict=True)


if __name__ == "__main__":
    launcher.launch()
