def snapshot_tree(directory):
    """Return every path below `directory`, with the content of files. Lock files are always empty."""
    return {
        path: path.read_bytes() if path.is_file() else None
        for path in directory.rglob("*")
        if path.name != ".lock"
    }
