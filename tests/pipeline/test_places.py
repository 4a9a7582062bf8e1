"""Archives and addresses. Every server is one that the test starts on loopback."""

import errno
import hashlib
import http.server
import io
import os
import re
import shutil
import ssl
import sys
import tarfile
import threading
import urllib.parse
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pytest
import trustme

import datamods
from datamods import CacheError, DataError
from datamods.commands import format_1
from datamods.pipeline.cache import download
from datamods.pipeline.cache.local import LocalCopies
from tests.support import SMALL, class_images, everything, people, photos, pixels, rooms, videos


class Files(http.server.BaseHTTPRequestHandler):
    """Serves the working folder over HTTP, and as S3's buckets. Each of the server's `cuts` breaks one reply."""

    def log_message(self, *_):
        pass

    def _listing(self, bucket, prefix):
        files = sorted(file for file in bucket.rglob("*") if file.is_file())
        keys = {file: key for file in files if (key := str(file.relative_to(bucket))).startswith(prefix)}
        rows = "".join(
            f"<Contents><Key>{key}</Key><Size>{file.stat().st_size}</Size><ETag>{tag_of(file)}</ETag></Contents>"
            for file, key in keys.items()
        )
        return f"<ListBucketResult><KeyCount>{len(keys)}</KeyCount>{rows}</ListBucketResult>".encode()

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        address = urllib.parse.urlsplit(self.path)
        file, query = Path(urllib.parse.unquote(address.path[1:])), urllib.parse.parse_qs(address.query)
        if "list-type" in query:
            status, headers, body = 200, {}, self._listing(file, query.get("prefix", [""])[0])
        elif not file.is_file():
            status, headers, body = 404, {}, b""
        else:
            status, headers, body, start = 200, {"ETag": tag_of(file)}, file.read_bytes(), 0
            asked = self.server.ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            if asked and self.headers.get("If-Range", tag_of(file)) == tag_of(file):
                start, last = int(asked[1]), int(asked[2] or len(body) - 1)
                headers["Content-Range"] = f"bytes {start}-{last}/{len(body)}"
                status, body = 206, body[start : last + 1]
            self.server.asked += [(address.path, start)] * (self.command == "GET")
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: self.server.cuts.pop(0)] if self.server.cuts and headers else body)


def tag_of(file):
    return f'"{hashlib.md5(file.read_bytes()).hexdigest()}"'


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(download, "_PAUSES", (0, 0))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Files) as httpd:
        httpd.asked, httpd.cuts, httpd.ranges, httpd.url = [], [], True, f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture
def s3(server, monkeypatch):
    pytest.importorskip("s3fs")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    options = {"endpoint_url": server.url, "key": "dummy", "secret": "dummy", "client_kwargs": {"region_name": "none"}}
    monkeypatch.setitem(fsspec.config.conf, "s3", options | {"skip_instance_cache": True})
    return server


def local(path, **cache):
    return Path(LocalCopies(datamods.Cache(dir="cache", **cache))(path))


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def batches(name, path):
    module = datamods.load(name, *SMALL[name][1], f"data.path={path}", "data.cache.dir=cache")
    return module.class_names, next(module.train_batches()), list(module.eval_batches("val"))


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("name", "write", "kind"),
    [("few_shot", class_images, "zip"), ("clips", videos, "tar"), ("sr", photos, "gztar"), ("sr", photos, "xztar")],
)
def test_an_archive_gives_the_batches_of_its_folder(name, write, kind, wrapped):
    folder = write()
    archive = shutil.make_archive("set", kind, *(((folder.parent, folder.name)) if wrapped else (folder,)))
    np.testing.assert_equal(batches(name, archive), batches(name, folder))


def test_a_path_goes_on_into_an_archive_here_or_on_the_web(server):
    expected = batches("pose", people())
    shutil.make_archive("set", "zip", ".", "people")
    np.testing.assert_equal(batches("pose", "set.zip/people/people.json"), expected)
    for inner in ("people/people.json", "people"):
        np.testing.assert_equal(batches("pose", f"{server.url}/set.zip#path={inner}"), expected)
    assert len(server.asked) == 1


def test_a_stored_run_still_sees_all_of_a_downloaded_zip(server):
    shutil.make_archive("set", "zip", ".", photos().name)
    assert os.listdir(local(format_1._from_the_top(f"{server.url}/set.zip"))) == ["photos"]


def test_an_archive_is_unpacked_once_and_again_when_it_changes():
    for text in ("one", "two"):
        with zipfile.ZipFile("set.ZIP", "w") as archive:
            archive.writestr("é.txt", text)
        before = (local("set.ZIP") / "é.txt").stat()
        assert contents(local("set.ZIP")) == {"é.txt": text.encode()} and (local("set.ZIP") / "é.txt").stat() == before


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("kept", [0, 1024, 3072])
def test_a_cut_archive_is_an_error(kind, kept):
    Path("files").mkdir()
    for number in range(9):
        Path(f"files/{number}").write_bytes(np.random.default_rng(number).bytes(512))
    os.truncate(archive := shutil.make_archive("set", kind, "files"), kept)
    with pytest.raises(DataError, match=r"set\..*cannot be unpacked"):
        local(archive)


@pytest.mark.parametrize(("name", "link"), [("../../../../escaped", ""), ("link", "/"), ("link", "../../..")])
def test_a_tar_cannot_reach_outside(name, link):
    with tarfile.open("set.tar", "w") as archive:
        member = tarfile.TarInfo(name)
        member.type, member.linkname = tarfile.SYMTYPE if link else tarfile.REGTYPE, link
        archive.addfile(member, io.BytesIO())
    with pytest.raises(DataError, match="cannot be unpacked"):
        local("set.tar")
    assert not list(Path().rglob("escaped"))


def test_an_archive_that_would_not_fit_is_refused():
    with zipfile.ZipFile("set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(10**7))
    with pytest.raises(CacheError, match="needs at least 10.0 MB.*data.cache.budget"):
        local("set.zip", budget="1MB")
    assert not list(Path("cache").rglob("zeros"))


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_carries_on_if_the_server_can(server, ranges):
    Path("big").write_bytes(data := np.random.default_rng(0).bytes(10**6))
    server.cuts, server.ranges = [300_000] * 2, ranges
    assert local(f"{server.url}/big").read_bytes() == data
    starts = [start for _, start in server.asked]
    assert (starts[1] > 200_000 and starts[2] > 400_000) if ranges else starts == [0, 0, 0]
    assert [file.name for file in Path("cache").glob("*/**/*") if file.is_file() and file.stat().st_size > 999] == [
        "big"
    ]


@pytest.mark.parametrize("changes", [False, True])
def test_the_next_run_carries_on_unless_the_file_has_changed(server, changes):
    Path("big").write_bytes(np.random.default_rng(0).bytes(10**6))
    server.cuts = [500_000, 0, 0, 0]
    with pytest.raises(DataError, match="the download failed.*What has arrived is kept"):
        local(f"{server.url}/big")
    if changes:
        Path("big").write_bytes(np.random.default_rng(1).bytes(10**6))
    server.cuts = []
    assert local(f"{server.url}/big").read_bytes() == Path("big").read_bytes()
    assert (server.asked[-1][1] > 400_000) != changes


def test_a_full_disk_is_not_taken_for_a_broken_connection(server, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    Path("big").write_text("text")
    monkeypatch.setattr(download, "_write", full)
    with pytest.raises(CacheError, match="No space left.*data.cache.dir"):
        local(f"{server.url}/big")


def test_a_bucket_gives_a_folder_a_glob_or_a_file_once(s3):
    folder = class_images("bucket/classes")
    np.testing.assert_equal(batches("few_shot", "s3://bucket/classes"), batches("few_shot", folder))
    assert contents(local("s3://bucket/classes")) == contents(folder) and len(s3.asked) == 36
    assert local("s3://bucket/classes/c1/2.png").read_bytes() == (folder / "c1/2.png").read_bytes()
    found = local("s3://bucket/classes/c[12]/0.png")
    assert found.parts[-2:] == ("c[12]", "0.png") and sorted(contents(found.parents[1])) == ["c1/0.png", "c2/0.png"]
    with pytest.raises(DataError, match="s3://bucket/absent: the download failed"):
        local("s3://bucket/absent")


def test_a_download_from_a_bucket_carries_on(s3, monkeypatch):
    import s3fs

    Path("bucket").mkdir()
    Path("bucket/big").write_bytes(data := np.random.default_rng(0).bytes(10**6))
    monkeypatch.setattr(download, "_BLOCK", 250_000)
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    s3.cuts = [250_000, 250_000, 100]
    assert local("s3://bucket/big").read_bytes() == data
    assert [start for _, start in s3.asked] == [0, 250_000, 500_000, 500_000, 750_000]


def test_names_in_a_store_stay_inside_our_folder():
    store = fsspec.filesystem("memory")
    store.pipe({"/set/a.txt": b"a", "/set/../../../../escaped": b"x"})
    assert contents(local("memory://set")) == {"a.txt": b"a"} and not list(Path().rglob("escaped"))


def test_a_store_whose_package_is_missing_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(DataError, match="needs another package.*gcsfs"):
        local("gs://bucket/data")


def test_a_url_is_downloaded_once_over_https(server, monkeypatch):
    httpd, asked = server, server.asked
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    accept = httpd.get_request
    httpd.get_request = lambda: (context.wrap_socket((found := accept())[0], server_side=True), found[1])
    authority.cert_pem.write_to_path("ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "ca.pem")
    base, digest = f"https://127.0.0.1:{httpd.server_port}", hashlib.sha256(rooms().read_bytes()).hexdigest()
    for _ in range(2):
        module = datamods.load(
            "objects_room", f"data.path={base}/rooms.tfrecords#sha256={digest}", "data.cache.dir=cache"
        )
    assert asked == [("/rooms.tfrecords", 0)]
    np.testing.assert_allclose(
        everything(module.replace(val_fraction=0))["image"][3], pixels(3, 64, 64) / 255, atol=1e-7
    )
    for tail, message in (("absent.tfrecords", "404"), ("rooms.tfrecords#sha256=00", "does not match")):
        with pytest.raises(DataError, match=f"the download failed.*{message}"):
            datamods.load("objects_room", f"data.path={base}/{tail}", "data.cache.dir=cache")


def test_a_downloaded_archive_stays_inside_our_folder(server, tmp_path):
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.write(photos() / "0.png", "0.png")
        archive.writestr("../../../../escaped.txt", "x")
    module = datamods.load("sr", f"data.path=http://127.0.0.1:{server.server_port}/set.zip", "data.cache.dir=a/b/cache")
    assert len(module.split("train")) == 1
    assert [file.parent for file in tmp_path.rglob("escaped.txt")] == [Path(module.data.paths[0])]
