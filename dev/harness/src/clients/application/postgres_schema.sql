-- What applications keep in PostgreSQL. A blank line ends a statement.
CREATE EXTENSION hstore

CREATE TYPE size AS ENUM ('small', 'large')

CREATE TYPE pair AS (a int, b text)

CREATE DOMAIN positive AS int CHECK (VALUE > 0)

CREATE TABLE every_type (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    small smallint, big bigint, exact numeric, single real, wide float8, price money, yes boolean,
    flags bit varying, day date, clock timetz, moment timestamp, made timestamptz DEFAULT now(),
    span interval, code char(8), title varchar(2000), body text, picture bytea, token uuid,
    document json, indexed jsonb, page xml, address inet, device macaddr, place point, shape polygon,
    words tsvector, during tstzrange, spans int4multirange, matrix int[][], size size, pair pair,
    amount positive, tags hstore, rights aclitem, dropped int,
    doubled int GENERATED ALWAYS AS (small * 2) STORED
)

ALTER TABLE every_type DROP dropped

INSERT INTO every_type (small, big, exact, single, wide, price, yes, flags, day, clock, moment, span,
    code, title, body, picture, token, document, indexed, page, address, device, place, shape, words,
    during, spans, matrix, size, pair, amount, tags, rights)
VALUES (-16384, 9223372036854775807, 'NaN', 1.2345678, '-Infinity', 1.5, true, '101', '4713-01-01 BC',
    '23:59:59+14', 'infinity', '1 year -3 days', 'a ', '🦀 , \ '' "', 'searchable words',
    decode(repeat('ab00', 500000), 'hex'), gen_random_uuid(), '{"b": 1,  "b": 2}', '{"a": [2.50]}',
    '<a/>', '::1/64', '08:00:2b:01:02:03', '(1.5,-2)', '((0,0),(1,0),(1,1))', 'a:1 b:2',
    '[2020-01-01,)', '{[1,3),[5,7)}', '{{1,NULL},{3,4}}', 'large', (1, ''), 1, 'a=>NULL', '=r/postgres')

INSERT INTO every_type DEFAULT VALUES

CREATE INDEX ON every_type USING gin (indexed)

CREATE INDEX ON every_type USING gist (during)

CREATE TABLE "odd ""name"" with.dot
and a line end" ("select" int PRIMARY KEY, "a""b, %I" text, t int)

INSERT INTO "odd ""name"" with.dot
and a line end" VALUES (1, NULL, 2), (2, '', NULL)

CREATE TABLE no_columns ()

INSERT INTO no_columns DEFAULT VALUES

CREATE TABLE wallets (id int PRIMARY KEY, balance bigint NOT NULL)

INSERT INTO wallets VALUES (1, 0), (2, 0), (3, 0), (4, 0)

CREATE SEQUENCE tickets

CREATE TABLE transfers (
    id bigint PRIMARY KEY DEFAULT nextval('tickets'), wallet int REFERENCES wallets, token uuid, luck float8
)

CREATE TABLE transfer_notes (transfer bigint PRIMARY KEY REFERENCES transfers ON DELETE CASCADE, made timestamptz)

CREATE TABLE keyless (n int, note text)

INSERT INTO keyless VALUES (1, 'twin'), (1, 'twin'), (NULL, NULL)

CREATE TABLE keyless_child (more int) INHERITS (keyless)

INSERT INTO keyless_child VALUES (3, 'child', 4)

CREATE TABLE readings (id bigserial, region int) PARTITION BY RANGE (region)

CREATE TABLE low_readings PARTITION OF readings FOR VALUES FROM (0) TO (5)

CREATE TABLE high_readings PARTITION OF readings DEFAULT

CREATE UNLOGGED TABLE cache (id serial, body text)

CREATE VIEW totals AS SELECT count(*) AS wallets, sum(balance) AS total FROM wallets

CREATE MATERIALIZED VIEW first_wallets AS TABLE wallets

CREATE MATERIALIZED VIEW never_filled AS TABLE wallets WITH NO DATA

CREATE FUNCTION twice (n int) RETURNS int IMMUTABLE RETURN n * 2

CREATE FUNCTION note_transfer () RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO transfer_notes VALUES (NEW.id, clock_timestamp());
    RETURN NEW;
END $$

CREATE TRIGGER note_transfer AFTER INSERT ON transfers FOR EACH ROW EXECUTE FUNCTION note_transfer()

CREATE PROCEDURE transfer (payee int) LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    UPDATE wallets SET balance = balance - twice(1) WHERE id = 1;
    BEGIN
        UPDATE wallets SET balance = 0 WHERE id = payee;
        RAISE division_by_zero;
    EXCEPTION WHEN division_by_zero THEN
    END;
    BEGIN
        UPDATE wallets SET balance = balance + twice(1) WHERE id = payee;
    EXCEPTION WHEN division_by_zero THEN
    END;
    INSERT INTO transfers (wallet, token, luck) VALUES (payee, gen_random_uuid(), random());
END $$

SELECT lo_from_bytea(5000, decode(repeat('cd01', 100000), 'hex'))

CREATE ROLE reporting

CREATE USER clerk PASSWORD 'a clerk''s password' IN ROLE reporting

GRANT SELECT ON totals TO reporting

GRANT UPDATE (balance) ON wallets TO clerk

ALTER TABLE transfers ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY

CREATE POLICY own ON transfers TO clerk USING (wallet = 2)

ALTER DATABASE app SET extra_float_digits = -10

ALTER DATABASE app SET timezone = 'Pacific/Chatham'

ALTER DATABASE app SET default_transaction_isolation = 'repeatable read'
