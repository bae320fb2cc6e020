"""One module for each format, named after it, with ``open_scenes(path, resources) -> Iterable[Scene]``.

A reader registers what must be closed on `resources`, an ``ExitStack``, and reads pixels lazily.
"""
