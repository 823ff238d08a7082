-- Each statement follows its name. {s} is the index's schema, and {filters} a list of conditions.

-- name: tables
CREATE SCHEMA IF NOT EXISTS {s};
DROP TABLE IF EXISTS {s}.info, {s}.postings, {s}.vectors, {s}.links, {s}.pages;
CREATE TABLE {s}.info (version int, body text, pages bigint, words bigint);
INSERT INTO {s}.info VALUES (NULL, NULL, 0, 0);
CREATE TABLE {s}.pages (
    row serial, id text COLLATE "C", fingerprint text, origin text, links text, page text,
    length int, terms text[]);
CREATE TABLE {s}.links (row int, target text COLLATE "C", edge text COLLATE "C");
-- Narrow, because a search by vector reads all of it.
CREATE TABLE {s}.vectors (row int, vector halfvec, labels text[]);
ALTER TABLE {s}.vectors ALTER vector SET STORAGE MAIN;
-- A term is a stem or a label. Each page that has it takes 6 bytes: its row, and a weight.
-- A block is 4,096 rows, so that an edit rewrites little.
CREATE TABLE {s}.postings (term text COLLATE "C", block int, packed bytea, PRIMARY KEY (term, block));
ALTER TABLE {s}.postings ALTER packed SET STORAGE EXTERNAL;

-- name: indexes
ALTER TABLE {s}.pages ADD PRIMARY KEY (row), ADD UNIQUE (id);
ALTER TABLE {s}.vectors ADD PRIMARY KEY (row);
CREATE INDEX ON {s}.vectors USING gin (labels);
CREATE INDEX ON {s}.links (row);
CREATE INDEX ON {s}.links USING hash (target);

-- name: stage
SET LOCAL work_mem = '128MB';
CREATE TEMPORARY TABLE incoming (
    number serial, id text COLLATE "C", fingerprint text, origin text, links text, page text,
    targets text[], edges text[], labels text[], words text, counts int[], length int, vector vector
) ON COMMIT DROP;
CREATE TEMPORARY TABLE leaving (row int, length int, terms text[]) ON COMMIT DROP;

-- name: copy
COPY incoming (
    id, fingerprint, origin, links, page, targets, edges, labels, words, counts, length, vector
) FROM STDIN (FORMAT binary)

-- name: stage_removals
INSERT INTO leaving
SELECT row, length, terms FROM {s}.pages
WHERE id = ANY(%s::text[] || ARRAY(SELECT id FROM incoming))

-- name: apply
DELETE FROM incoming WHERE number IN (
    SELECT lag(number) OVER (PARTITION BY id ORDER BY number) FROM incoming);
ANALYZE incoming (id), leaving (row);

UPDATE {s}.info SET
    pages = pages - (SELECT count(*) FROM leaving) + (SELECT count(*) FROM incoming),
    words = words - (SELECT coalesce(sum(length), 0) FROM leaving)
        + (SELECT coalesce(sum(length), 0) FROM incoming);
UPDATE {s}.postings SET packed = (
    SELECT coalesce(string_agg(substr(whole, at, 6), ''), '')
    FROM (SELECT packed || ''::bytea AS whole OFFSET 0) AS read_once,
        generate_series(1, length(whole), 6) AS at
    WHERE substr(whole, at, 4) NOT IN (SELECT int4send(row) FROM leaving)
) WHERE (term, block) IN (SELECT DISTINCT unnest(terms), row / 4096 FROM leaving);
DELETE FROM {s}.vectors WHERE row = ANY(ARRAY(SELECT row FROM leaving));
DELETE FROM {s}.links WHERE row = ANY(ARRAY(SELECT row FROM leaving));
DELETE FROM {s}.pages WHERE row = ANY(ARRAY(SELECT row FROM leaving));

WITH added AS (
    SELECT nextval(pg_get_serial_sequence('{s}.pages', 'row'))::int AS row, incoming.*,
        stems || labels AS terms, times
    FROM incoming, LATERAL (
        SELECT array_agg(stem) AS stems, array_agg(times) AS times FROM (
            SELECT (ts_lexize('english_stem', word))[1] AS stem, sum(count)::float AS times
            FROM unnest(string_to_array(words, ' '), counts) AS each (word, count) GROUP BY 1
        ) AS counted WHERE stem IS NOT NULL
    ) AS stemmed
), pages AS (
    INSERT INTO {s}.pages SELECT row, id, fingerprint, origin, links, page, length, terms FROM added
), vectors AS (
    INSERT INTO {s}.vectors SELECT row, vector, labels FROM added WHERE vector IS NOT NULL
), links AS (
    INSERT INTO {s}.links SELECT row, unnest(targets), unnest(edges) FROM added
), weighed AS (
    -- All of BM25 but the term's rarity, with k1 = 1.2 and b = 0.75, in ten-thousandths.
    SELECT row, term, coalesce(ceil(22000 * count / (count + damping)), 0)::int2 AS weight
    FROM (
        SELECT row, unnest(terms) COLLATE "C" AS term, unnest(times) AS count,
            0.3 + 0.9 * length / (SELECT (words + 1.0::float) / (pages + 1) FROM {s}.info) AS damping
        FROM added
    ) AS each
)
INSERT INTO {s}.postings
SELECT term, row / 4096, string_agg(int4send(row) || int2send(weight), '') FROM weighed GROUP BY 1, 2
ON CONFLICT (term, block) DO UPDATE SET packed = postings.packed || excluded.packed;

-- name: vacuum
ANALYZE {s}.postings, {s}.vectors, {s}.links, {s}.pages (row, id)

-- name: postings
SELECT term, string_agg(packed, ''), (SELECT pages FROM {s}.info) FROM {s}.postings
WHERE term = ANY(%(labels)s::text[] || ARRAY(
    SELECT (ts_lexize('english_stem', word))[1] FROM unnest(%(words)s::text[]) AS word))
GROUP BY term

-- name: ids
SELECT row, id FROM {s}.pages WHERE row = ANY(%s)

-- name: match_vector
WITH best AS (
    SELECT row, -(vector <#> %(vector)s::halfvec) AS score FROM {s}.vectors WHERE {filters}
    ORDER BY score DESC, row LIMIT %(limit)s
)
SELECT (SELECT id FROM {s}.pages WHERE row = best.row), score FROM best ORDER BY score DESC, row

-- name: pages
SELECT id, page FROM {s}.pages WHERE id = ANY(%s)

-- name: vectors
SELECT id, vector::vector FROM {s}.pages JOIN {s}.vectors USING (row) WHERE id = ANY(%s)

-- name: linking_to
SELECT id, edge FROM {s}.links JOIN {s}.pages USING (row) WHERE target = %s ORDER BY id, edge LIMIT %s

-- name: versions
SELECT id, fingerprint, origin, links FROM {s}.pages

-- name: info
SELECT version, body FROM {s}.info

-- name: set_info
UPDATE {s}.info SET version = %s, body = %s
