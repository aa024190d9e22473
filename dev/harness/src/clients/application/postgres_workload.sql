-- Each client runs these in turn. A blank line ends a statement.
CALL transfer(2 + floor(random() * 3)::int)

INSERT INTO keyless VALUES (2, 'twin'), (2, 'twin')

DELETE FROM ONLY keyless WHERE ctid = (SELECT ctid FROM ONLY keyless WHERE n = 2 LIMIT 1)

INSERT INTO readings (region) VALUES (random() * 10)

UPDATE every_type SET wide = random(), single = random(), moment = now() WHERE small IS NULL

DELETE FROM transfers WHERE id = (SELECT min(id) FROM transfers WHERE luck < 0.2)

SELECT lo_put(5000, (random() * 100000)::int, uuid_send(gen_random_uuid()))

CREATE TEMPORARY TABLE scratch ON COMMIT DROP AS SELECT 1
