import re
import shlex
from pathlib import Path

from cellfield.analysis import write_demo_inputs
from cellfield.cli import app

README = (Path(__file__).parents[1] / "README.md").read_text("utf-8")


def test_the_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_demo_inputs(Path("demo-output/input"))
    (command,) = re.findall(r"^cellfield (analyze .*)$", README, re.MULTILINE)
    app(shlex.split(command), standalone_mode=False)
    summary = Path("result/summary.json").read_text()
    Path("result/summary.json").unlink()
    for example in re.findall(r"```python\n(.*?)```", README, re.DOTALL):
        exec(example, {})
    assert Path("result/summary.json").read_text() == summary
    assert "identified=True" in capsys.readouterr().out
