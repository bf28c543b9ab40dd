"""Tiny wheels, so that the real uv can run with no index."""

from zipfile import ZipFile


def write_wheel(folder, release, tag="py3-none-any", *, files=(), needs=()):
    name, version = release.split("-")
    about = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    about += ["Provides-Extra: cdk", "Provides-Extra: postgres"]
    about += [f"Requires-Dist: {each}" for each in needs]
    with ZipFile(folder / f"{release}-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"TAG = {tag!r}\n")
        wheel.writestr(f"{release}.dist-info/METADATA", "\n".join(about))
        wheel.writestr(
            f"{release}.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
        )
        wheel.writestr(f"{release}.dist-info/RECORD", "")
        for file in files:
            wheel.writestr(file, "{}")
