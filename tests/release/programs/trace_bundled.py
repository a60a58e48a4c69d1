"""For --module: logs the `map` and `reduce` calls of the bundled jobs, without editing them."""

import sys

from call_log import record_call


def trace_call(frame, event, argument):
    code = frame.f_code
    if code.co_name not in ("map", "reduce"):
        return
    # A generator is traced on every resumption; clearing f_trace_lines marks its frame as logged.
    if frame.f_globals["__name__"].startswith("mappers.") and frame.f_trace_lines:
        frame.f_trace_lines = False
        record_call(code.co_name, frame.f_locals[code.co_varnames[1]])


sys.settrace(trace_call)
