"""Jobs in a real Jupyter kernel, which has threads and whose classes have no source file."""

import os
import sys
from pathlib import Path

import psutil
import pytest
from jupyter_client import KernelManager

from tests.support import wait_until

MAPPER_CELL = """
import mincepie
from mincepie import mapreducer

@mapreducer.REGISTER_MAPPER
class Scale(mapreducer.BasicMapper):
    def map(self, key, value):
        yield "total", value * FACTOR + {}
"""
RUN_CELL = "print(mincepie.run('Scale', 'SumReducer', mincepie.Items([1, 2]))['total'])"
FAILING_CELL = """
try:
    mincepie.run(divide, None, mincepie.Items([0]))
except mincepie.JobError as error:
    print(error)
"""
SLEEPING_CELL = """
import os, pathlib, time
def sleep(key, value):
    pathlib.Path(f"worker-{os.getpid()}").touch()
    time.sleep(600)
mincepie.run(sleep, None, mincepie.Items([1, 2]), num_clients=2)
"""


class Kernel:
    def __init__(self, directory):
        self.manager = KernelManager(transport="ipc", ip=os.path.join(directory, "kernel"))
        self.manager.kernel_spec.argv[0] = sys.executable
        self.manager.start_kernel(env={**os.environ, "IPYTHONDIR": directory})
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(120)

    def read_output(self, message_id):
        """Return a running cell's output, or the name of its exception."""
        text = ""
        while True:
            message = self.client.get_iopub_msg(timeout=120)
            content = message["content"]
            if message["parent_header"].get("msg_id") == message_id:
                text += content.get("text", "") + content.get("ename", "")
                if content.get("execution_state") == "idle":
                    return text.strip()

    def run_cell(self, code):
        return self.read_output(self.client.execute(code, stop_on_error=False))


@pytest.fixture
def kernel(scratch):
    kernel = Kernel(scratch)
    yield kernel
    kernel.client.stop_channels()
    kernel.manager.shutdown_kernel()


def test_redefined_classes_take_effect_and_interrupt_terminates_workers(kernel):
    kernel.run_cell(MAPPER_CELL.format(0) + "FACTOR = 10")
    assert kernel.run_cell(RUN_CELL) == "30"
    kernel.run_cell("FACTOR = 100")
    assert kernel.run_cell(RUN_CELL) == "300"
    kernel.run_cell(MAPPER_CELL.format(1))
    assert kernel.run_cell(RUN_CELL) == "302"
    assert (
        kernel.run_cell("mincepie.run('Scale', None, {1: 1}, writer='TsvWriter');") == "total\t101"
    )

    kernel.run_cell("def divide(key, value):\n    yield key, 1 / value")
    traceback = kernel.run_cell(FAILING_CELL)
    assert "in divide\n    yield key, 1 / value\n" in traceback
    assert "<dynamic-code>" not in traceback

    message_id = kernel.client.execute(SLEEPING_CELL, stop_on_error=False)
    assert wait_until(lambda: len(list(Path().glob("worker-*"))) == 2)
    kernel.manager.interrupt_kernel()
    assert kernel.read_output(message_id) == "KeyboardInterrupt"
    pids = [int(path.name.split("-")[1]) for path in Path().glob("worker-*")]
    assert not any(map(psutil.pid_exists, pids))
    assert kernel.run_cell(RUN_CELL) == "302"
