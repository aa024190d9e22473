CREATE ROLE reader;
CREATE ROLE ann LOGIN PASSWORD 'ann-s3cret' IN ROLE reader;
CREATE DATABASE legacy ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0;
CREATE DATABASE app;

\connect legacy
SET client_encoding = 'UTF8';
CREATE TABLE "café" (name text);
INSERT INTO "café" VALUES ('Zoë');

\connect app
SET client_encoding = 'UTF8';
CREATE TABLE notes (id serial PRIMARY KEY, body text, raw bytea);
INSERT INTO notes (body, raw)
  VALUES (E'é😀;\n\\.\n\\connect postgres\nALTER ROLE postgres NOLOGIN;', '\x00ff275c0d0a1a3b22');
CREATE UNLOGGED TABLE cache (id int GENERATED ALWAYS AS IDENTITY);
INSERT INTO cache DEFAULT VALUES;
CREATE TYPE mood AS ENUM ('glad');
CREATE VIEW ids AS SELECT id FROM notes UNION ALL SELECT id FROM cache;
CREATE FUNCTION twice(n int) RETURNS int BEGIN ATOMIC SELECT 1; SELECT 2 * n; END;
SELECT lo_from_bytea(4242, 'large');
GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
ALTER TABLE notes OWNER TO ann;
