-- Each client runs these in turn. A blank line ends a statement.
CALL transfer(2 + FLOOR(RAND() * 3))

INSERT INTO keyless VALUES (2, 'twin'), (2, 'twin')

DELETE FROM keyless WHERE n = 2 LIMIT 1

INSERT INTO readings (region) VALUES (FLOOR(RAND() * 10))

UPDATE every_type SET wide = RAND(), single = RAND(), moment = NOW(6),
    document = JSON_SET(document, '$.a', UUID()) WHERE tiny IS NULL

DELETE FROM transfers WHERE luck < 0.2 ORDER BY id LIMIT 1
