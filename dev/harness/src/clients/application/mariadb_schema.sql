-- What only MariaDB has. A blank line ends a statement.
CREATE SEQUENCE tickets INCREMENT BY 0

CREATE TABLE visitors (ticket BIGINT PRIMARY KEY DEFAULT NEXTVAL(tickets), address INET6, token UUID,
    body TEXT COMPRESSED)

INSERT INTO visitors (address, token, body) VALUES ('::1', UUID(), REPEAT('x', 5000)), (NULL, NULL, NULL)

CREATE TABLE prices (id INT PRIMARY KEY, cents INT) WITH SYSTEM VERSIONING

INSERT INTO prices VALUES (1, 100)

UPDATE prices SET cents = 200
