"""Logs each call to the file $CALL_LOG, and interrupts the stage named by $INTERRUPT_STAGE."""

import os
import signal

FATAL_CALL_INDEX = 2


def record_call(stage, identifier):
    """Append the call to the log; kill this process if it is the stage's third distinct call.

    Every retry dies in the same call, so the job fails with the preceding records checkpointed.
    """
    entry = f"{stage} {identifier!r}\n"
    with open(os.environ["CALL_LOG"], "a") as log:
        log.write(entry)
    if stage == os.environ.get("INTERRUPT_STAGE"):
        with open(os.environ["CALL_LOG"]) as log:
            entries = list(dict.fromkeys(line for line in log if line.startswith(f"{stage} ")))
        if entries.index(entry) == FATAL_CALL_INDEX:
            os.kill(os.getpid(), signal.SIGKILL)
