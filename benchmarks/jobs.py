"""Registers the workloads' mappers and reducers and calls the launcher, like a user's script."""

from typing import Any

from benchmarks import user_code
from benchmarks.workloads import WORKLOADS, get_mapper_name
from mincepie import launcher, mapreducer

for workload in WORKLOADS.values():
    if not workload.bundled_mapper:
        attributes = {
            "map": staticmethod(workload.map_function),
            "reader": None if workload.dataset else "IterateReader",
        }
        mapreducer.REGISTER_MAPPER(
            type(get_mapper_name(workload), (mapreducer.BasicMapper,), attributes)
        )


@mapreducer.REGISTER_MAPPER
class OneKey(mapreducer.BasicMapper):
    """Emits 1,000 values per record, all under the same key."""

    reader = "IterateReader"

    def map(self, key: Any, value: int) -> Any:
        return (("hot", number) for number in range(value * 1000, value * 1000 + 1000))


@mapreducer.REGISTER_REDUCER
class Median(mapreducer.BasicReducer):
    def reduce(self, key: Any, values: Any) -> Any:
        return user_code.compute_median(values)


@mapreducer.REGISTER_REDUCER
class FirstOfLargest(mapreducer.BasicReducer):
    def reduce(self, key: Any, values: Any) -> Any:
        return max(values)[0]


@mapreducer.REGISTER_REDUCER
class Revenue(mapreducer.BasicReducer):
    def reduce(self, key: Any, values: Any) -> Any:
        return user_code.compute_revenue(values)


@mapreducer.REGISTER_REDUCER
class UncombinedSum(mapreducer.BasicReducer):
    """A sum with no combiner, so that every value is shuffled."""

    def reduce(self, key: Any, values: Any) -> Any:
        return sum(values)


if __name__ == "__main__":
    launcher.launch()
