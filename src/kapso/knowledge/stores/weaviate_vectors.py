"""Vectors in Weaviate, by collection and by key. It connects only when it is needed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from kapso.config import KnowledgeSettings, with_variables
from kapso.errors import InputError, KapsoError
from kapso.knowledge.stores.base import Entry, Filters, batches, labels
from kapso.runtime.extras import require
from kapso.text import one_line

if TYPE_CHECKING:
    from weaviate import WeaviateClient

    from kapso.models.embeddings import Vector

_NAME = "default"
_MOST_RESULTS = 10_000
"""The server's default for QUERY_MAXIMUM_RESULTS."""


class WeaviateVectors:
    def __init__(self, settings: KnowledgeSettings) -> None:
        self._settings = settings
        self._client: WeaviateClient | None = None

    def add(self, collection: str, entries: Mapping[str, Entry]) -> None:
        with self._session() as client:
            from weaviate.classes.config import (
                Configure,
                DataType,
                Property,
                Tokenization,
                VectorDistances,
            )
            from weaviate.classes.data import DataObject

            if not client.collections.exists(collection):
                whole = Property(
                    name="labels", data_type=DataType.TEXT_ARRAY, tokenization=Tokenization.FIELD
                )
                graph = Configure.VectorIndex.hnsw(distance_metric=VectorDistances.COSINE)
                given = Configure.Vectors.self_provided(name=_NAME, vector_index_config=graph)
                client.collections.create(collection, properties=[whole], vector_config=given)
            objects = [
                DataObject({"labels": labels(entry.page)}, key, {_NAME: entry.vector.tolist()})
                for key, entry in entries.items()
                if entry.vector is not None
            ]
            for error in (
                client.collections.use(collection).data.insert_many(objects).errors.values()
            ):
                raise KapsoError(f"Weaviate refused a vector: {one_line(error.message, 300)}")

    def remove(self, collection: str, keys: Sequence[str]) -> None:
        with self._session() as client:
            from weaviate.classes.query import Filter

            for batch in batches(keys):
                client.collections.use(collection).data.delete_many(
                    Filter.by_id().contains_any(batch)
                )

    def drop(self, collection: str) -> None:
        with self._session() as client:
            client.collections.delete(collection)

    def fetch(self, collection: str, keys: Sequence[str]) -> "dict[str, Vector]":
        import numpy as np

        found: dict[str, Vector] = {}
        for batch in batches(keys):
            with self._session() as client:
                query = client.collections.use(collection).query
                answer = query.fetch_objects_by_ids(batch, limit=len(batch), include_vector=True)
            found |= {str(o.uuid): np.array(o.vector[_NAME], np.float32) for o in answer.objects}
        return found

    def nearest(
        self, collection: str, vector: "Vector", limit: int, filters: Filters
    ) -> dict[str, float]:
        """Keys with their cosines, the highest first."""
        with self._session() as client:
            from weaviate.classes.query import Filter, MetadataQuery

            if not client.collections.exists(collection):
                return {}
            tests = [Filter.by_property("labels").contains_any(list(group)) for group in filters]
            answer = client.collections.use(collection).query.near_vector(
                vector.tolist(),
                target_vector=_NAME,
                limit=min(limit, _MOST_RESULTS),
                filters=Filter.all_of(tests) if tests else None,
                return_metadata=MetadataQuery(distance=True),
            )
        return {str(each.uuid): 1 - (each.metadata.distance or 0) for each in answer.objects}

    def close(self) -> None:
        if self._client:
            self._client.close()
            self._client = None

    @contextmanager
    def _session(self) -> "Iterator[WeaviateClient]":
        require("weaviate", "An index in Weaviate", "weaviate")
        from weaviate.exceptions import WeaviateBaseError

        try:
            self._client = self._client or self._connect()
            yield self._client
        except WeaviateBaseError as error:
            said = one_line(str(error), 300)
            raise KapsoError(
                f"Weaviate: {said} Check knowledge.weaviate_url and the server."
            ) from None

    def _connect(self) -> "WeaviateClient":
        import weaviate
        from weaviate.classes.init import Auth

        url = urlsplit(with_variables(self._settings.weaviate_url, "knowledge.weaviate_url"))
        key = with_variables(self._settings.weaviate_api_key or "", "knowledge.weaviate_api_key")
        is_secure, host = url.scheme == "https", url.hostname or ""
        try:
            return weaviate.connect_to_custom(
                http_host=host,
                http_port=url.port or (443 if is_secure else 80),
                http_secure=is_secure,
                grpc_host=host,
                grpc_port=self._settings.weaviate_grpc_port,
                grpc_secure=is_secure,
                auth_credentials=Auth.api_key(key) if key else None,
                skip_init_checks=True,  # one of them asks PyPI for the client's latest version
            )
        except ValueError:
            raise InputError(
                "Write knowledge.weaviate_url as http://HOST:PORT, with a port other than gRPC's."
            ) from None
