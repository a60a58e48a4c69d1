"""Loads the task outputs that a stage has saved, and groups their sections."""

from mincepie.engine.messages import TaskOutput
from mincepie.storage.block_store import BlockStore
from mincepie.storage.blocks import BlockSection


def load_valid_outputs(directory: str, store: BlockStore) -> tuple[list[TaskOutput], list[str]]:
    """Return the intact, non-overlapping outputs in input order, and the other blocks' paths."""
    summaries = store.read_summaries(directory)
    outputs = [TaskOutput.from_summary(path, data) for path, data in summaries.items() if data]
    valid: list[TaskOutput] = []
    for output in sorted(outputs, key=lambda output: (output.start, output.end)):
        if not valid or output.start >= valid[-1].end:
            valid.append(output)
    return valid, list(summaries.keys() - {output.path for output in valid})


def group_sections(outputs: list[TaskOutput]) -> list[list[BlockSection]]:
    """Group sections by their index, keeping the order of `outputs` within each group."""
    groups: dict[int, list[BlockSection]] = {}
    for output in outputs:
        for index, section in output.sections.items():
            groups.setdefault(index, []).append(section)
    return [groups[index] for index in sorted(groups)]


def is_mostly_columnar(outputs: list[TaskOutput]) -> bool:
    columnar_count = sum(output.columnar_pair_count for output in outputs)
    return 2 * columnar_count > sum(output.pair_count for output in outputs)
