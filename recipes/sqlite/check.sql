-- A check that does not hold breaks the constraint, and the shell then exits with 1.
CREATE TEMP TABLE checks(name, got, wanted, CONSTRAINT failed CHECK (got IS wanted));

CREATE TABLE item(id INTEGER PRIMARY KEY, kind INT, name TEXT UNIQUE, price REAL, body BLOB);
CREATE INDEX item_kind ON item(kind, price DESC);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
INSERT INTO item SELECT i, i % 7, printf('item-%05d', i * 7919 % 20011), i / 4.0, zeroblob(i % 300) FROM n;

INSERT INTO checks SELECT 'sum', sum(id), 200010000 FROM item;
INSERT INTO checks SELECT 'average', avg(price), 2500.125 FROM item;
INSERT INTO checks SELECT 'index', count(*), 15 FROM item WHERE kind = 3 AND price BETWEEN 25 AND 49.75;
INSERT INTO checks SELECT 'order', name, 'item-20010' FROM item ORDER BY name || '' DESC LIMIT 1;
INSERT INTO checks SELECT 'group', group_concat(n), '2857,2858,2857'
    FROM (SELECT count(*) n FROM item GROUP BY id % 7 HAVING id % 7 < 3);
INSERT INTO checks SELECT 'join', count(*), 10000 FROM item a LEFT JOIN item b ON b.id = a.id * 2 WHERE b.id IS NULL;
INSERT INTO checks SELECT 'window', max(s), 59997
    FROM (SELECT sum(id) OVER (ORDER BY id ROWS 2 PRECEDING) s FROM item);
INSERT INTO checks SELECT 'compound', count(*), 4 FROM (SELECT kind FROM item EXCEPT SELECT id FROM item WHERE id < 4);
INSERT INTO checks VALUES
    ('text', upper(substr(replace(trim('  a-b-c '), '-', '+'), 2)) || length('n' || char(228)), '+B+C2'),
    ('patterns', ('Hello' LIKE 'h_l%') + ('abc' GLOB 'a[b-d]?') + instr('banana', 'nan'), 5),
    ('numbers', printf('%s %s %s %s', 7 / 2, -7 % 3, round(2.567, 2), 1 << 40), '3 -1 2.57 1099511627776'),
    ('overflow', typeof(9223372036854775807 + 1), 'real'),
    ('casts', CAST('12abc' AS INT) || hex(CAST('A' AS BLOB)) || quote(2.5), '12412.5'),
    ('null', coalesce(nullif(1, 1), NULL IN (1), 9), 9),
    ('date', datetime('2000-02-28 23:00', '+1 day', '+2 hours'), '2000-03-01 01:00:00');

PRAGMA foreign_keys = ON;
CREATE TABLE part(item REFERENCES item ON DELETE CASCADE, label, PRIMARY KEY(item, label)) WITHOUT ROWID;
CREATE TABLE gone(id);
CREATE TRIGGER note AFTER DELETE ON item BEGIN INSERT INTO gone VALUES (old.id); END;
INSERT INTO part SELECT id, 'x' FROM item WHERE id <= 100;
DELETE FROM item WHERE id % 2 = 0;
INSERT INTO checks SELECT 'cascade', (SELECT count(*) FROM part) + (SELECT count(*) FROM gone), 10050;

BEGIN;
UPDATE item SET price = 0, body = zeroblob(9000) WHERE id < 500;
ROLLBACK;
INSERT INTO item(id, kind) VALUES (1, 5) ON CONFLICT(id) DO UPDATE SET price = price + 1;
INSERT INTO checks SELECT 'rollback', sum(price), 2.0 FROM item WHERE id < 4;

ALTER TABLE item RENAME COLUMN body TO content;
ANALYZE;
VACUUM;
INSERT INTO checks SELECT 'integrity', integrity_check, 'ok' FROM pragma_integrity_check;
