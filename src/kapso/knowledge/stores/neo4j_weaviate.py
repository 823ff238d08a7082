"""This store keeps an index in Neo4j, with its vectors in Weaviate.

Weaviate has no transactions, so Neo4j decides what is true: a vector counts only while a page names
it. A write adds its vectors, commits in Neo4j, and then deletes the vectors it replaced.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from secrets import token_hex
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from uuid import uuid4

import numpy as np

from kapso.config import KnowledgeSettings, with_variables
from kapso.errors import InputError, KapsoError
from kapso.knowledge.pages import WikiPage
from kapso.knowledge.stores.base import (
    VERSION,
    Filters,
    IndexEntry,
    IndexInfo,
    Matches,
    PageVersion,
    batches,
    decode_pages,
    decode_versions,
    labels,
)
from kapso.models.embeddings import Vector
from kapso.runtime.extras import require
from kapso.runtime.text_index import TITLE_WEIGHT, query_words, words
from kapso.text import one_line

if TYPE_CHECKING:
    from weaviate import WeaviateClient


_VECTOR_NAME = "default"
_MOST_RESULTS = 10_000
"""The server's default for QUERY_MAXIMUM_RESULTS."""

# NS stands for the index's namespace, since a label cannot be a parameter of these statements.
_SCHEMA = (
    "CREATE CONSTRAINT NS_id IF NOT EXISTS FOR (p:NS) REQUIRE p.id IS UNIQUE",
    "CREATE CONSTRAINT NS_one IF NOT EXISTS FOR (i:NS_info) REQUIRE i.key IS UNIQUE",
    "CREATE INDEX NS_vector IF NOT EXISTS FOR (p:NS) ON (p.vector)",
    "CREATE FULLTEXT INDEX NS_text IF NOT EXISTS FOR (p:NS) ON EACH [p.title, p.text] "
    "OPTIONS {indexConfig: {`fulltext.analyzer`: 'english'}}",
    "CALL db.awaitIndex('NS_text')",
)
_INFO = "MATCH (i:NS_info) RETURN i.version, i.body, i.collection"
_SET_INFO = """
MERGE (i:NS_info {key: 1}) SET i.version = $version, i.body = $body, i.collection = $collection
"""
_CLEAR = "MATCH (p:NS) DETACH DELETE p"
_VECTORS = "MATCH (p:NS) WHERE p.id IN $ids AND p.vector IS NOT NULL RETURN p.vector, p.id"
# A node with only an id is the target of links that dangle.
_EMPTY = """
MATCH (p:NS) WHERE p.id IN $ids
WITH p, p.id AS id SET p = {id: id}
WITH p MATCH (p)-[link:LINKS_TO]->() DELETE link
"""
_FILL = """
UNWIND $rows AS row
MERGE (p:NS {id: row.node.id}) SET p = row.node
WITH p, row UNWIND row.links AS link
MERGE (target:NS {id: link.target})
CREATE (p)-[:LINKS_TO {edge: link.edge}]->(target)
"""
_VERSIONS = "MATCH (p:NS) WHERE p.page IS NOT NULL RETURN p.id, p.fingerprint, p.origin, p.links"
_PAGES = "MATCH (p:NS) WHERE p.id IN $ids AND p.page IS NOT NULL RETURN p.id, p.page"
_LINKING_TO = """
MATCH (p:NS)-[link:LINKS_TO]->(:NS {id: $id})
RETURN p.id AS id, link.edge AS edge ORDER BY id, edge LIMIT $limit
"""
_MATCH_TEXT = """
CALL db.index.fulltext.queryNodes('NS_text', $words) YIELD node, score
WHERE all(wanted IN $filters WHERE any(name IN wanted WHERE name IN node.labels))
RETURN node.id, score ORDER BY score DESC LIMIT $limit
"""
_PAGES_OF_VECTORS = "MATCH (p:NS) WHERE p.vector IN $keys RETURN p.vector, p.id"


class Neo4jWeaviateStore:
    """The index whose nodes have the label `namespace`."""

    def __init__(self, settings: KnowledgeSettings, namespace: str) -> None:
        require("neo4j", "An index in Neo4j", "neo4j")
        from neo4j import GraphDatabase

        self._namespace, self._vectors = namespace, WeaviateVectors(settings)
        url, user, password = (
            with_variables(getattr(settings, name), f"knowledge.{name}")
            for name in ("neo4j_url", "neo4j_user", "neo4j_password")
        )
        if "@" in url:  # the driver refuses it too, but quotes it
            raise InputError("Put Neo4j's password in knowledge.neo4j_password, not in neo4j_url.")
        with _neo4j_errors():
            self._driver = GraphDatabase.driver(
                url,
                auth=(user, password),
                connection_timeout=10,
                max_transaction_retry_time=3,
                notifications_min_severity="OFF",
            )

    def info(self) -> IndexInfo | None:
        return self._state()[0]

    def versions(self) -> dict[str, PageVersion]:
        return decode_versions(self._rows(_VERSIONS))

    def write(
        self,
        info: IndexInfo,
        entries: Iterable[IndexEntry],
        removed: Collection[str],
        *,
        clear: bool,
    ) -> None:
        written, old = self._state()
        info.check_follows(None if clear else written)
        latest = {entry.page.id: entry for entry in entries}
        keys = {id_: str(uuid4()) for id_, entry in latest.items() if entry.vector is not None}
        collection = f"{self._namespace.capitalize()}_{token_hex(4)}" if clear or not old else old
        if not old:
            for statement in _SCHEMA:
                self._rows(statement)
        for batch in batches(latest[id_] for id_ in keys):
            self._vectors.add(collection, {keys[entry.page.id]: entry for entry in batch})
        with (
            _neo4j_errors(),
            self._driver.session() as session,
            session.begin_transaction() as change,
        ):

            def run(statement: str, **values: Any) -> list[list[Any]]:
                return change.run(self._with_namespace(statement), values).values()

            # First, because its lock makes other writers wait.
            run(_SET_INFO, version=VERSION, body=info.model_dump_json(), collection=collection)
            replaced = [key for key, _ in run(_VECTORS, ids=[*latest, *removed])]
            run(_CLEAR if clear else _EMPTY, ids=[*latest, *removed])
            for batch in batches(latest.values()):
                run(_FILL, rows=[_row(entry, keys.get(entry.page.id)) for entry in batch])
            change.commit()
        with suppress(KapsoError):  # the write is done, and what is left over is never found
            if old and old != collection:
                self._vectors.drop(old)
            elif replaced:
                self._vectors.remove(collection, replaced)

    def pages(self, ids: Collection[str]) -> dict[str, WikiPage]:
        return decode_pages(self._rows(_PAGES, ids=list(ids)))

    def vectors(self, ids: Collection[str]) -> dict[str, Vector]:
        names = dict(self._rows(_VECTORS, ids=list(ids)))
        found = self._vectors.fetch(self._state()[1], list(names))
        return {names[key]: vector for key, vector in found.items()}

    def linking_to(self, id_: str, limit: int) -> list[tuple[str, str]]:
        return self._rows(_LINKING_TO, id=id_, limit=max(limit, 0))

    def match_text(self, query: str, limit: int, filters: Filters = ()) -> Matches:
        # Only letters and digits, in quotes, so that nothing is read as Lucene's syntax.
        terms = " ".join(f'title:"{w}"^{TITLE_WEIGHT} text:"{w}"' for w in query_words(query))
        if not terms or limit < 1 or not self.info():
            return []
        return self._rows(_MATCH_TEXT, words=terms, filters=list(map(list, filters)), limit=limit)

    def match_vector(self, vector: Vector, limit: int, filters: Filters = ()) -> Matches:
        info, collection = self._state()
        if not (info and info.dimensions and limit > 0 and all(filters)):
            return []
        nearest = self._vectors.nearest(collection, vector, 2 * limit, filters)
        names = dict(self._rows(_PAGES_OF_VECTORS, keys=list(nearest)))
        return [(names[key], cosine) for key, cosine in nearest.items() if key in names][:limit]

    def close(self) -> None:
        self._vectors.close()
        self._driver.close()

    def _state(self) -> tuple[IndexInfo | None, str]:
        """Return the index's settings, and the name of its collection in Weaviate."""
        for version, body, collection in self._rows(_INFO):
            if version > VERSION:
                raise InputError("This index in Neo4j is from a newer Kapso. Upgrade Kapso.")
            return IndexInfo.model_validate_json(body), collection
        return None, ""

    def _rows(self, statement: str, **values: Any) -> list[Any]:
        with _neo4j_errors():
            records = self._driver.execute_query(self._with_namespace(statement), values).records
        return [tuple(record) for record in records]

    def _with_namespace(self, statement: str) -> str:
        return re.sub(r"\bNS", self._namespace, statement)


@contextmanager
def _neo4j_errors() -> Iterator[None]:
    """Turn the errors of Neo4j's driver into a `KapsoError` that names the setting to check."""
    from neo4j.exceptions import DriverError, Neo4jError

    try:
        yield
    except (DriverError, Neo4jError, ValueError) as error:
        said = one_line(str(error), 300)
        raise KapsoError(f"Neo4j: {said}. Check knowledge.neo4j_url and the server.") from None


def _row(entry: IndexEntry, vector: str | None) -> dict[str, Any]:
    page = entry.page
    node = {
        "id": page.id,
        "fingerprint": entry.fingerprint,
        "origin": entry.origin,
        "vector": vector,
        "labels": labels(page),
        "title": " ".join(words(page.headline)),
        "text": " ".join(words(page.text)),
        "links": json.dumps(page.links),
        "page": json.dumps(page.to_dict()),
    }
    return {"node": node, "links": [link._asdict() for link in page.links]}


class WeaviateVectors:
    """Vectors in Weaviate, by collection and by key. It connects only when it is needed."""

    def __init__(self, settings: KnowledgeSettings) -> None:
        self._settings = settings
        self._client: WeaviateClient | None = None

    def add(self, collection: str, entries: Mapping[str, IndexEntry]) -> None:
        """Store the vector of each entry under its key. A missing collection is created."""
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
                given = Configure.Vectors.self_provided(
                    name=_VECTOR_NAME, vector_index_config=graph
                )
                client.collections.create(collection, properties=[whole], vector_config=given)
            objects = [
                DataObject(
                    {"labels": labels(entry.page)}, key, {_VECTOR_NAME: entry.vector.tolist()}
                )
                for key, entry in entries.items()
                if entry.vector is not None
            ]
            inserted = client.collections.use(collection).data.insert_many(objects)
            for error in inserted.errors.values():
                raise KapsoError(f"Weaviate refused a vector: {one_line(error.message, 300)}")

    def remove(self, collection: str, keys: Sequence[str]) -> None:
        """Delete the vectors that have these keys."""
        with self._session() as client:
            from weaviate.classes.query import Filter

            for batch in batches(keys):
                client.collections.use(collection).data.delete_many(
                    Filter.by_id().contains_any(batch)
                )

    def drop(self, collection: str) -> None:
        """Delete a whole collection."""
        with self._session() as client:
            client.collections.delete(collection)

    def fetch(self, collection: str, keys: Sequence[str]) -> dict[str, Vector]:
        """Return the vectors that have these keys."""
        found: dict[str, Vector] = {}
        for batch in batches(keys):
            with self._session() as client:
                query = client.collections.use(collection).query
                answer = query.fetch_objects_by_ids(batch, limit=len(batch), include_vector=True)
            found |= {
                str(o.uuid): np.array(o.vector[_VECTOR_NAME], np.float32) for o in answer.objects
            }
        return found

    def nearest(
        self, collection: str, vector: Vector, limit: int, filters: Filters
    ) -> dict[str, float]:
        """Return the keys of the nearest vectors with their cosines, the highest first."""
        with self._session() as client:
            from weaviate.classes.query import Filter, MetadataQuery

            if not client.collections.exists(collection):
                return {}
            tests = [Filter.by_property("labels").contains_any(list(group)) for group in filters]
            answer = client.collections.use(collection).query.near_vector(
                vector.tolist(),
                target_vector=_VECTOR_NAME,
                limit=min(limit, _MOST_RESULTS),
                filters=Filter.all_of(tests) if tests else None,
                return_metadata=MetadataQuery(distance=True),
            )
        return {str(each.uuid): 1 - (each.metadata.distance or 0) for each in answer.objects}

    def close(self) -> None:
        """Close the connection, if one was opened."""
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
