"""Opens a source as a table."""

from datamods.errors import SKIP_ADVICE, CacheError, DataError
from datamods.pipeline.cache.entry import Entry
from datamods.pipeline.cache.folder import Cache
from datamods.pipeline.cache.stream import StreamEntry
from datamods.pipeline.source import Source
from datamods.pipeline.table import Table


def open_table(
    cache: Cache, source: Source, limit: int | None = None, skip_bad: bool = False, quality: int | None = None
) -> Table:
    """Returns the source's examples, caching first what is missing and fits. With a `quality`, pictures are JPEG."""
    if source.complaints and not skip_bad:
        raise DataError(f"{source.complaints[0]} {SKIP_ADVICE}")
    if source.streamed and not cache.enabled:
        raise CacheError(
            f"{source.path} is compressed, so it cannot be shuffled without the cache. Set data.cache.enabled=true "
            "(data.cache.dir chooses the disk), or decompress the records."
        )
    return (StreamEntry if source.streamed else Entry)(cache, source, limit, skip_bad, quality).open()
