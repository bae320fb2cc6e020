"""A Linux wheel must contain exactly the tracked package files, stripped binaries and its metadata."""

import subprocess
import sys
import zipfile

tracked = subprocess.check_output(["git", "ls-files", "src", "nucseg_core/python"], text=True).splitlines()
expected = {name.removeprefix("src/").replace("nucseg_core/python/", "nucseg_core/") for name in tracked}

with zipfile.ZipFile(sys.argv[1]) as wheel:
    names = {entry.filename for entry in wheel.infolist() if not entry.is_dir() and ".dist-info/" not in entry.filename}
    binaries = {name for name in names if name.startswith("nucseg_core/_") and name.endswith(".so")}
    errors = [f"unexpected: {name}" for name in sorted(names - binaries - expected)]
    errors += [f"missing: {name}" for name in sorted(expected - names)]
    errors += [f"not stripped: {name}" for name in sorted(binaries) if b".symtab\0" in wheel.read(name)]
    size = sum(entry.compress_size for entry in wheel.infolist())

print(f"{len(names)} files, {len(binaries)} of them binaries, {size / 1e6:.1f} MB")
sys.exit("\n".join(errors) or None)
