import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from tests.support import ROOT, run_command


def run_example(name, *arguments, **options):
    return run_command(sys.executable, ROOT / "docs" / "examples" / name, *arguments, **options)


def test_inverted_index():
    Path("a.txt").write_text("Mince pie, mince tart")
    Path("b.txt").write_text("apple pie")
    assert run_example("inverted_index.py", "*.txt").stdout.splitlines() == [
        'apple\t["b.txt"]',
        'mince\t["a.txt"]',
        'pie\t["a.txt", "b.txt"]',
        'tart\t["a.txt"]',
    ]


def test_join():
    Path("users.csv").write_text("id,name\n1,north\n2,south\n3,east\n")
    Path("orders.csv").write_text("user,amount\n2,5\n1,10\n2,7\n9,1\n")
    assert (
        run_example("join.py", "users.csv", "orders.csv").stdout
        == "east\t0\nnorth\t10\nsouth\t12\n"
    )


def test_kmeans():
    Path("points.txt").write_text("0 0\n0 2\n10 10\n10 12\n2 1\n\n13 11\n1 1\n")
    assert run_example("kmeans.py", "points.txt").stdout == "0\t[0.75, 1.0]\n1\t[11.0, 11.0]\n"
    assert run_example("kmeans.py", "--clusters=3", "points.txt").stdout.count("\n") == 3


def test_sessions():
    log = "9000 u1 /late\n100 u1 /b\n50 u2 /x\n\n20 u1 /a\n"
    assert run_example("sessions.py", input=log).stdout.splitlines() == [
        'u1\t20\t["/a", "/b"]',
        'u1\t9000\t["/late"]',
        'u2\t50\t["/x"]',
    ]
    assert "stdin, line 6" in run_example("sessions.py", input=log + "oops\n", status=1).stderr


def test_features():
    rng = np.random.default_rng(0)
    weights, inputs = rng.normal(size=(4, 3)).astype("f4"), rng.normal(size=(70, 4)).astype("f4")
    np.save("w.npy", weights)
    Path("in").mkdir()
    for index, row in enumerate(inputs):
        np.save(f"in/{index:02d}.npy", row)
    completed = run_example("features.py", "--model=w.npy", "--output=f.parquet", "in")
    features = np.stack(pq.read_table("f.parquet")["value"].to_numpy())
    assert features.dtype == np.float32
    assert np.allclose(features, np.maximum(inputs @ weights, 0), atol=1e-5)
    assert "batches: 3" in completed.stderr
