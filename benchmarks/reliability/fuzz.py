"""Runs Atheris on each parser, two at a time. Exits with 1 if an input finds a fault.

A fault does not end a run. The first input for each place that fails is kept in
build/fuzz/TARGET/faults, and the inputs that reach new code in build/fuzz/TARGET/corpus.
"""

import argparse
import hashlib
import re
import shutil
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import atheris

NAMES = ("regex", "triggers", "gbnf", "lark", "json_schema", "structural_tag", "reply", "body")
OUTPUT = Path("build/fuzz")


def fuzz(name: str, seconds: int) -> None:
    """Runs in a process of its own, which libFuzzer ends."""
    # Numba compiles the kernels from their bytecode, so it must stay as it is.
    with atheris.instrument_imports(["grammask", "gramserve"], ["grammask.tokens.kernels"]):
        from benchmarks.reliability.targets import TARGETS
    from benchmarks.reliability.mutation import JsonMutator

    target, folder = TARGETS[name](), OUTPUT / name
    for seed in target.seeds:
        (folder / "corpus" / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    words = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in target.words)
    (folder / "words").write_text("".join(f'"{word}"\n' for word in ("x", *words)))

    def run(data: bytes) -> None:
        try:
            target.run(data)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if not (kept := folder / "faults" / kind).exists():
                kept.write_bytes(data)
                traceback.print_exc()

    flags = [f"-max_total_time={seconds}", "-max_len=4096", "-timeout=30", "-print_final_stats=1"]
    flags += [f"-dict={folder}/words", f"-artifact_prefix={folder}/faults/", f"{folder}/corpus"]
    mutator = {"custom_mutator": JsonMutator(target.seeds)} if target.is_json else {}
    atheris.Setup([name, *flags], run, **mutator)
    atheris.Fuzz()


def is_clean(name: str, seconds: int) -> bool:
    folder = OUTPUT / name
    shutil.rmtree(folder / "faults", ignore_errors=True)
    for part in ("corpus", "faults"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    code = f"from {__spec__.name} import fuzz; fuzz({name!r}, {seconds})"
    with (folder / "log").open("wb") as log:
        status = subprocess.call([sys.executable, "-c", code], stdout=log, stderr=log)
    end = re.search(rb"#(\d+)\s+DONE\s+cov: (\d+)", (folder / "log").read_bytes())
    reach = f"{int(end[1])} inputs, {int(end[2])} edges" if end else f"see {folder}/log"
    faults = sorted(path.name for path in (folder / "faults").iterdir())
    print(f"{name}: {reach}, faults: {', '.join(faults) or 'none'}", flush=True)
    return not (status or faults)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    arguments.add_argument("--seconds", type=int, default=120, help="for each parser")
    options = arguments.parse_args()
    with ThreadPoolExecutor(2) as pool:
        clean = list(pool.map(lambda name: is_clean(name, options.seconds), options.only))
    sys.exit(not all(clean))


if __name__ == "__main__":
    main()
