import json
import os
import signal
import subprocess
import sys
import time

import pytest

from ovmono3d_core.cli.main import main
from ovmono3d_core.io.bags.reader import Bag


@pytest.fixture
def fleet(motorcycle, detector, tmp_path):
    """Two whole recordings, one whose second image is cut, and one that is no bag. All have a truth."""
    found = detector(motorcycle.rgb, motorcycle.camera, prompts=["motorcycle"])[0]
    motorcycle.add("/labels", 100, motorcycle.message(100, found))
    (tmp_path / "fleet" / "day").mkdir(parents=True)
    content = (motorcycle.save("fleet/a") / "a.mcap").read_bytes()
    for name, kept in (("day/b.mcap", content), ("day/cut.mcap", content[:-200_000]), ("junk.db3", b"junk")):
        (tmp_path / "fleet" / name).write_bytes(kept)
    return tmp_path / "fleet"


def test_a_bad_bag_is_reported_and_a_rerun_does_only_what_is_missing(fleet, capsys):
    output = fleet / "out"
    command = ["bag", "detect", str(fleet), "-o", str(output), "--results-only", "--prompts"]
    assert main([*command, "motorcycle"]) == 1
    printed, summary = capsys.readouterr(), json.loads((output / "summary.json").read_text())
    assert "4 recordings: 2 whole, 1 in part, 1 failed" in printed.out
    assert "junk.db3 is cut short or damaged" in printed.err and "cut.mcap is cut short" in printed.err
    frames = {name: result.get("frames") for name, result in summary["recordings"].items()}
    assert (frames, summary["frames"]) == ({"junk": None, "a": 2, "day/b": 2, "day/cut": 1}, 5)
    assert Bag(output / "day" / "b").counts["/ovmono3d/detections"] == 2

    (fleet / "junk.db3").unlink()
    (fleet / "day" / "cut.mcap").write_bytes((fleet / "day" / "b.mcap").read_bytes())
    assert main([*command, "motorcycle"]) == 1  # what the cut bag gave is not replaced unasked
    assert "Wrote" not in capsys.readouterr().out
    (output / "a").rename(fleet.parent / "moved away")
    assert main([*command, "motorcycle", "--overwrite"]) == 0
    assert capsys.readouterr().out.count("Wrote") == 2
    assert main([*command, "bench"]) == 1
    assert capsys.readouterr().err.count("--overwrite") == 3


def test_one_report_scores_every_bag(fleet, tmp_path, monkeypatch, capsys):
    report = tmp_path / "report.json"
    outputs = ("--progress", tmp_path / "kept", "--pictures", tmp_path / "seen")
    command = list(map(str, ["eval", fleet, "--truth-topic", "/labels", "--json", report, *outputs]))
    assert main(command) == 1
    first = json.loads(report.read_text())
    assert (first["data"]["frames_scored"], first["timing"]["frames"]) == (3, 5)
    assert first["ap3d"] == pytest.approx(100)
    assert "Left out junk" in capsys.readouterr().out
    monkeypatch.setattr("ovmono3d_core.cli.eval.Detector", None)
    assert main([*command, "--overwrite"]) == 1
    assert json.loads(report.read_text()) == first


WORKER = """
import os, sys, time
from pathlib import Path
from ovmono3d_core.cli import many
from ovmono3d_core.io.outputs import atomic_output

folder, role = Path(sys.argv[1]), sys.argv[2]

def work(name, path):
    with atomic_output(folder / name) as partial:
        partial.write_text(role)
        (folder / f"{role} began {name}").write_text(str(os.getpid()))
        time.sleep(600 if role == "victim" else 0)
    return {"by": role}

recordings = {name: folder / f"{name}.mcap" for name in "abcd"}
sys.exit(many.conclude(many.share_out(recordings, folder, work, lambda name: [folder / name], [], False)))
"""


def test_the_work_of_a_killed_process_is_taken_over(tmp_path):
    def wait_for(name):
        deadline = time.monotonic() + 120
        while not (tmp_path / name).exists():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def start(role):
        return subprocess.Popen([sys.executable, "-c", WORKER, tmp_path, role])

    processes = [start("victim")]
    try:
        wait_for("victim began a")
        processes.append(start("survivor"))
        wait_for("d")
        assert not (tmp_path / "survivor began a").exists() and processes[1].poll() is None
        os.kill(processes[0].pid, signal.SIGKILL)
        assert processes[1].wait(60) == 0
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert [(tmp_path / name).read_text() for name in "abcd"] == ["survivor"] * 4
    assert not list(tmp_path.glob(".partial-*"))
