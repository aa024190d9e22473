-- What applications keep in MySQL and MariaDB. A blank line ends a statement.
CREATE TABLE every_type (
    id INT AUTO_INCREMENT PRIMARY KEY,
    tiny TINYINT, small SMALLINT UNSIGNED, medium MEDIUMINT, big BIGINT UNSIGNED,
    exact DECIMAL(65, 30), single FLOAT, wide DOUBLE, flags BIT(64),
    day DATE, clock TIME(6), moment DATETIME(6), made TIMESTAMP(6) DEFAULT CURRENT_TIMESTAMP(6),
    season YEAR, code CHAR(8), latin VARCHAR(20) CHARACTER SET latin1,
    utf16 VARCHAR(20) CHARACTER SET utf16, title VARCHAR(2000), raw BINARY(4), bytes VARBINARY(20),
    tiny_blob TINYBLOB, body MEDIUMTEXT, picture LONGBLOB, size ENUM('small', 'large'),
    tags SET('a', 'b', 'c'), document JSON, place POINT, shape GEOMETRY,
    doubled INT AS (tiny * 2) STORED, tripled INT AS (tiny * 3) VIRTUAL,
    hidden INT INVISIBLE DEFAULT 7,
    KEY (tripled), FULLTEXT (body)
)

INSERT INTO every_type (tiny, small, medium, big, exact, single, wide, flags, day, clock, moment,
    season, code, latin, utf16, title, raw, bytes, tiny_blob, body, picture, size, tags, document,
    place, shape)
VALUES (-128, 65535, -8388608, 18446744073709551615, 1.000000000000000000000000000001, 1.2345678,
    -1.7976931348623157e308, ~0, '1000-01-01', '-838:59:59', '9999-12-31 23:59:59.999999', 2155,
    'a ', 'Grüße', '日本語', '🦀 , \\ '' "', 0x00FF, 0x002C00, '', 'searchable words',
    REPEAT(0xAB00, 500000), 'large', 'a,c', '{"b": [1, 2.50, null], "a": "é"}', POINT(1.5, -2),
    ST_GeomFromText('POLYGON((0 0, 1 0, 1 1, 0 0))'))

INSERT INTO every_type () VALUES ()

CREATE TABLE `odd ``name`` with.dot
and a line end` (`select` INT PRIMARY KEY, `a``b, c` TEXT, `größe` INT)

INSERT INTO `odd ``name`` with.dot
and a line end` VALUES (1, NULL, 2), (2, '', NULL)

CREATE TABLE wallets (id INT PRIMARY KEY, balance BIGINT NOT NULL, CHECK (id > 0))

INSERT INTO wallets VALUES (1, 0), (2, 0), (3, 0), (4, 0)

CREATE TABLE transfers (
    id BIGINT AUTO_INCREMENT PRIMARY KEY, wallet INT NOT NULL, token CHAR(36), luck DOUBLE,
    FOREIGN KEY (wallet) REFERENCES wallets (id) ON DELETE CASCADE
)

CREATE TABLE transfer_notes (
    transfer BIGINT PRIMARY KEY, made DATETIME(6),
    FOREIGN KEY (transfer) REFERENCES transfers (id) ON DELETE CASCADE
)

CREATE TABLE keyless (n INT, note VARCHAR(10))

INSERT INTO keyless VALUES (1, 'twin'), (1, 'twin'), (NULL, NULL)

CREATE TABLE readings (id BIGINT AUTO_INCREMENT, region INT, PRIMARY KEY (id, region))
PARTITION BY RANGE (region) (PARTITION low VALUES LESS THAN (5), PARTITION high VALUES LESS THAN MAXVALUE)

CREATE TABLE compressed (id INT PRIMARY KEY, body TEXT) ROW_FORMAT = COMPRESSED

INSERT INTO compressed VALUES (1, REPEAT('z', 20000))

CREATE TABLE ticks (id BIGINT AUTO_INCREMENT PRIMARY KEY)

CREATE VIEW totals AS SELECT COUNT(*) AS wallets, SUM(balance) AS total FROM wallets

CREATE FUNCTION twice (n INT) RETURNS INT DETERMINISTIC RETURN n * 2

CREATE TRIGGER note_transfer AFTER INSERT ON transfers FOR EACH ROW
INSERT INTO transfer_notes VALUES (NEW.id, SYSDATE(6))

CREATE PROCEDURE transfer (payee INT)
BEGIN
    START TRANSACTION;
    UPDATE wallets SET balance = balance - twice(1) WHERE id = 1;
    SAVEPOINT paid;
    UPDATE wallets SET balance = 0 WHERE id = payee;
    ROLLBACK TO paid;
    UPDATE wallets SET balance = balance + twice(1) WHERE id = payee;
    INSERT INTO transfers (wallet, token, luck) VALUES (payee, UUID(), RAND());
    COMMIT;
END

CREATE EVENT tick ON SCHEDULE EVERY 1 SECOND DO INSERT INTO ticks () VALUES ()

CREATE ROLE reporting

GRANT SELECT ON app.* TO reporting

CREATE USER clerk IDENTIFIED BY 'a clerk''s password'

GRANT SELECT ON app.totals TO clerk

GRANT UPDATE (balance) ON app.wallets TO clerk

GRANT EXECUTE ON PROCEDURE app.transfer TO clerk

GRANT reporting TO clerk
