"""On-disk formats, one to a file, with the reader and the writer side by side."""
