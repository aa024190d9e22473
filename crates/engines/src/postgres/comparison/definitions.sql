-- Lists the users' objects in one database, each with a hash of its definition.
--
-- It reads the catalogs' own columns. Functions such as pg_get_viewdef would take locks, and would
-- read the latest definition instead of the snapshot's. Users' objects have OIDs from 16384 on.
WITH schemas AS (
    SELECT oid, quote_ident(nspname) AS name, nspowner, nspacl
    FROM pg_namespace
    WHERE nspname !~ '^pg_(toast|temp_)'
), relations AS (
    SELECT c.oid, s.name || '.' || quote_ident(relname) AS name,
        CASE relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' WHEN 'S' THEN 'sequence'
            WHEN 'f' THEN 'foreign table' WHEN 'c' THEN 'type' WHEN 'i' THEN 'index'
            WHEN 'I' THEN 'index' ELSE 'table' END AS kind,
        -- Only the primary has the rows of an unlogged table.
        relkind IN ('r', 'm') AND relpersistence = 'p' AND relispopulated AS has_rows,
        ROW(relkind, relpersistence, relowner, relacl, reloptions, relrowsecurity,
            relforcerowsecurity, relispopulated, relpartbound)::text AS definition
    FROM pg_class AS c JOIN schemas AS s ON s.oid = relnamespace
    WHERE c.oid >= 16384 OR c.oid IN ('pg_largeobject'::regclass, 'pg_largeobject_metadata'::regclass)
        AND EXISTS (SELECT FROM pg_largeobject_metadata)
), relation_parts (oid, definition) AS (
    SELECT oid, definition FROM relations
    UNION ALL
    SELECT attrelid, ROW(attnum, attname, atttypid, atttypmod, attnotnull, attcollation, attidentity,
        attgenerated, attacl)::text
    FROM pg_attribute WHERE attrelid >= 16384 AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT adrelid, d::text FROM pg_attrdef AS d
    UNION ALL SELECT conrelid, c::text FROM pg_constraint AS c WHERE conrelid >= 16384
    UNION ALL SELECT indexrelid, i::text FROM pg_index AS i WHERE indexrelid >= 16384
    UNION ALL SELECT inhrelid, i::text FROM pg_inherits AS i
    UNION ALL SELECT ev_class, r::text FROM pg_rewrite AS r WHERE ev_class >= 16384
    UNION ALL SELECT tgrelid, t::text FROM pg_trigger AS t
    UNION ALL SELECT polrelid, p::text FROM pg_policy AS p
    -- A sequence's value is left out, because a standby's is up to 32 ahead of the primary's.
    UNION ALL SELECT seqrelid, s::text FROM pg_sequence AS s
), parts (kind, name, has_rows, definition) AS (
    SELECT kind, name, has_rows, p.definition FROM relations JOIN relation_parts AS p USING (oid)
    UNION ALL
    SELECT 'schema', name, false, ROW(nspowner, nspacl)::text
    FROM schemas WHERE oid >= 16384 OR name = 'public'
    UNION ALL
    SELECT 'function', s.name || '.' || quote_ident(proname), false, p::text
    FROM pg_proc AS p JOIN schemas AS s ON s.oid = pronamespace WHERE p.oid >= 16384
    UNION ALL
    SELECT 'type', s.name || '.' || quote_ident(typname), false, ROW(t, e)::text
    FROM pg_type AS t JOIN schemas AS s ON s.oid = typnamespace
        LEFT JOIN pg_enum AS e ON enumtypid = t.oid
    WHERE t.oid >= 16384 AND typrelid = 0 AND typcategory <> 'A'
    UNION ALL SELECT 'extension', extname, false, extversion FROM pg_extension WHERE oid >= 16384
    UNION ALL
    SELECT 'database', datname, false, ROW(datdba, encoding, datcollate, datconnlimit, datacl)::text
    FROM pg_database
    UNION ALL SELECT 'role', rolname, false, a::text FROM pg_authid AS a WHERE oid >= 16384 OR rolcanlogin
    UNION ALL
    SELECT 'role', rolname, false, m::text
    FROM pg_auth_members AS m JOIN pg_authid AS a ON a.oid = member WHERE a.oid >= 16384
)
SELECT kind, name COLLATE "C", kind IN ('database', 'role') AS is_shared, bool_or(has_rows) AS has_rows,
    sum(hashtextextended(definition COLLATE "C", 0)) AS hash
FROM parts
GROUP BY 1, 2
