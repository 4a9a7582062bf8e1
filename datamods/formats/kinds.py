"""What kind of file a name stands for, including the kinds that we know of and do not read."""

import os
import re

from datamods.errors import DataError

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".bmp", ".tif", ".tiff", ".avif", ".gif",
    ".pnm", ".ppm", ".pgm", ".pbm",
)  # fmt: skip
VIDEO_SUFFIXES = (
    ".avi", ".divx", ".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".mkv", ".webm", ".mpg", ".mpeg", ".mpe", ".m1v",
    ".m2v", ".vob", ".ts", ".mts", ".m2ts", ".m2t", ".flv", ".f4v", ".wmv", ".asf", ".ogv",
)  # fmt: skip

PICTURE, VIDEO = "a picture", "a video"
UNREAD_PICTURE, UNREAD_VIDEO = "a picture in a format that we do not read", "a video in a format that we do not read"
TABLE, JSON, YAML, ARRAY = "a list or table", "a JSON file", "a YAML file", "a NumPy file"
ARCHIVE, RECORDS = "an archive", "a record file"

_SUFFIXES = {
    PICTURE: " ".join(IMAGE_SUFFIXES),
    VIDEO: " ".join(VIDEO_SUFFIXES),
    UNREAD_PICTURE: ".heic .heif .hif .jxl .jxr .jp2 .j2k .j2c .jpf .jpx .jif .mpo .exr .hdr .pfm .pam .tga .pcx .dds "
    ".dib .qoi .ras .sgi .psd .xcf .svg .eps .ico .dcm .fits .raw .dng .cr2 .cr3 .crw .nef .nrw .arw .orf .raf .rw2 "
    ".pef .srw",
    UNREAD_VIDEO: ".rm .rmvb .mxf .dv .y4m .yuv .h264 .264 .h265 .265 .hevc .ivf .mjpeg .mjpg .ogm .nut .mod .tod .wtv "
    ".swf .amv .braw .r3d .cine .seq .insv",
    TABLE: ".txt .csv .tsv .lst .list",
    JSON: ".json",
    YAML: ".yaml .yml",
    ARRAY: ".npy .npz",
    ARCHIVE: ".zip .tar .tgz .tar.gz .tar.bz2 .tar.xz .rar .7z",
    "a safetensors file": ".safetensors",
    "an HDF5 file": ".h5 .hdf5 .hdf",
    "a PyTorch file, which holds a pickle": ".pt .pth .ckpt",
    "a pickle, which we never load": ".pkl .pickle .joblib",
    "a MATLAB file": ".mat",
    "a Parquet or Arrow table": ".parquet .arrow .feather",
    "a spreadsheet": ".xlsx .xls .ods",
    "an XML file": ".xml",
    "a JSON Lines file": ".jsonl .ndjson",
    "an LMDB database": ".mdb .lmdb",
    "a SLEAP project": ".slp",
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_RECORD_NAME = re.compile(r"\.(tfrecords?|tfrec|records?)([-._].*)?$|-\d+-of-\d+(\.\w+)?$", re.IGNORECASE)
_BESIDE_RECORDS = (".md", ".md5", ".sha256", ".idx", ".index", ".part", ".tmp", ".bak")


def suffix_of(path: str) -> str:
    """Returns the suffix in lower case, both parts of it for `.tar.gz` and its like, or "" if there is none."""
    stem, dot, suffix = path.rpartition(os.sep)[2].lower().rpartition(".")
    return "" if not dot else f".tar.{suffix}" if stem.endswith(".tar") else f".{suffix}"


def kind_of(path: str) -> str | None:
    """Returns one of the phrases above, or None for a name that says nothing."""
    if kind := _KINDS.get(path[path.rfind(".") :].lower()) or _KINDS.get(suffix := suffix_of(path)):
        return kind
    return RECORDS if suffix not in _BESIDE_RECORDS and _RECORD_NAME.search(os.path.basename(path)) else None


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def is_video(path: str) -> bool:
    return path.lower().endswith(VIDEO_SUFFIXES)


def not_read(path: str, wanted: str, kind: str | None = None) -> DataError:
    """Refuses a file as what it is. `wanted` lists what the datamodule does read."""
    kind = kind or kind_of(path) or "of no format that we know"
    fix = "Give a zip or tar itself as the path, or unpack it." if kind == ARCHIVE else "Convert it to one of those."
    return DataError(f"{path} is {kind}. This datamodule reads {wanted}. {fix}")
