"""Stores keep an index: in one SQLite file, in PostgreSQL, or in Neo4j with Weaviate."""
