"""How quickly the editor answers in a folder of many studies, and how long a rerun over finished ones takes.

One CINE, a file or a DICOM folder, is segmented. The other studies are links to its files.
The editor is timed in Chromium, with the tests' driver. Run on an idle machine.
"""

import argparse
import json
import os
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from fedlv.prediction import predict, remeasure
from fedlv.prediction.cohort import list_studies
from fedlv.prediction.copies import Copies
from fedlv.prediction.results_store import connect
from measuring import fedlv_command, hardware, watch
from versions import ROOT

REPEATS = 7
# Seconds from an act until a condition holds and the page has been drawn.
TIMED = """await (async () => {{
    const began = performance.now(), before = state.study;
    {act};
    do await new Promise(requestAnimationFrame); while (!({until}));
    await new Promise(requestAnimationFrame);
    return (performance.now() - began) / 1000;
}})()"""


def write_folder(model, cine, folder, count):
    """A results folder of so many studies, and the folder of their inputs."""
    inputs, out = folder / "in", folder / "out"
    inputs.mkdir(parents=True)
    own = (shutil.copytree if cine.is_dir() else shutil.copy)(cine, inputs / f"00000-{cine.name}")
    predict(model, [own], out)
    for number in range(1, count):
        twin = inputs / f"{number:05}-{cine.name}"
        shutil.copytree(own, twin, copy_function=os.link) if cine.is_dir() else os.link(own, twin)
    studies = [study for study, _ in list_studies([inputs], out / ".dicom.json", print)]
    with connect(out) as store, store.writing():
        (first,) = store.entries()
        files = {name.replace(first.stem, "{}"): copies for name, copies in first.copies.written.items()}
        for study in studies:
            origin = replace(first.result.origin, input_path=study.input_path)
            result = replace(first.result, stem=study.stem, origin=origin, stamp=study.stamp())
            if study.stem == first.stem:
                store.relocate(first, result, study)
                continue
            for form in files:
                os.link(out / form.format(first.stem), out / form.format(study.stem))
            model_version = replace(
                first.model, measurement=replace(first.model.measurement, scan=study.name)
            )
            store.add(
                result, study, model_version, Copies({f.format(study.stem): c for f, c in files.items()})
            )
    remeasure(out)
    return inputs, out


def editor_seconds(out):
    sys.path.append(str(ROOT / "tests"))
    from browsers import Editor, browser, editor_server

    seconds = {"list": [], "study": [], "edit": []}
    with editor_server(out) as (_, address), browser("chromium") as driver:
        editor = Editor(driver, address)
        for repeat in range(REPEATS):
            driver.get("about:blank")
            driver.get(address)
            shown = TIMED.format(act="", until="document.querySelector('#list button')")
            seconds["list"].append(editor.run(f"({shown}, performance.now() / 1000)"))
            editor.wait_for_study()
            # Not the next in the list, whose images the server has read ahead.
            click = f"document.querySelectorAll('#list button')[{3 + 2 * repeat}].click()"
            opened = "state.study !== before && state.pixels[state.frame] && ringsAt()"
            seconds["study"].append(editor.run(TIMED.format(act=click, until=opened)))
            editor.wait_for_study()
            # It opens at its doubt, where there may be no cavity to edit.
            editor.run("(await load('state')).update({slice: state.study.shape[1] >> 1})")
            time.sleep(2)
            for key in ".,.":
                event = f"new KeyboardEvent('keydown', {{key: '{key}', bubbles: true}})"
                press = f"document.body.dispatchEvent({event})"
                seconds["edit"].append(editor.run(TIMED.format(act=press, until="state.study !== before")))
                time.sleep(1)
    return {
        name: {"median": round(median(each), 3), "most": round(max(each), 3)}
        for name, each in seconds.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("cine", type=Path)
    parser.add_argument("--studies", type=int, default=1000, help="in the editor's folder; 0 leaves that out")
    parser.add_argument("--finished", type=int, default=10_000, help="in the rerun; 0 leaves that out")
    options, found = parser.parse_args(), {"hardware": hardware()}
    with TemporaryDirectory() as scratch:
        if options.studies:
            _, out = write_folder(options.model, options.cine, Path(scratch, "editor"), options.studies)
            found[f"editor, {options.studies} studies"] = editor_seconds(out)
        if options.finished:
            inputs, out = write_folder(options.model, options.cine, Path(scratch, "rerun"), options.finished)
            command, log = fedlv_command("predict", options.model, inputs, "--out", out), Path(scratch, "log")
            found[f"rerun, {options.finished} studies"] = round(watch(command, log).seconds, 1)
            assert log.read_text().count("(done earlier)") == options.finished
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
