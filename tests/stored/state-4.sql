-- Made-up keys.
PRAGMA user_version = 4;
BEGIN TRANSACTION;
CREATE TABLE fleet (public TEXT, secret TEXT, host TEXT, port INTEGER);
INSERT INTO "fleet" VALUES('1111111111111111111111111111111111111111111111111111111111111111','2222222222222222222222222222222222222222222222222222222222222222','127.0.0.1',7470);
CREATE TABLE history (number INTEGER PRIMARY KEY, id TEXT UNIQUE, facts TEXT);
INSERT INTO "history" VALUES(1,'a1','{"id":"a1","state":"finished","timeline":[],"counters":{}}');
INSERT INTO "history" VALUES(2,'a2','{"id":"a2","state":"failed","name":"load","sender":"","started":"2026-09-21T14:13:20+00:00","phase":null,"waiting":"","gives_up":null,"advice":"","seconds":0,"seconds_left":null,"resumed_after":null,"records_per_second":0,"cars":{"chosen":2,"answered":1,"working":0,"failed":0,"oldest_part":"2026-09-21T14:13:20+00:00"},"maps":{"unassigned":0,"assigned":0,"running":0,"finished":0},"reduces":{"unassigned":0,"assigned":0,"running":0,"finished":0},"retries":0,"backups":0,"bytes_read":0,"bytes_shuffled":0,"bytes_returned":0,"counters":{"litres":"NaN"},"skipped":0,"skipped_records":[],"missing":[],"left_out":{},"error":"car2 stayed away","traceback":null,"failed_on":null,"detached":null,"timeline":[{"worker":"car1","task":"part 0","start":0.5,"end":2.5,"fate":"finished","why":""}],"parts":[{"car":"car1","state":"answered","why":"","done":null,"as_of":"2026-09-21T14:13:20+00:00","answered":null},{"car":"car2","state":"awaited","why":"it is off","done":null,"as_of":null,"answered":null}]}');
CREATE TABLE members (key TEXT PRIMARY KEY, role TEXT, name TEXT, shares TEXT, host TEXT, port INTEGER, removed INTEGER, revision INTEGER, labels TEXT NOT NULL DEFAULT '{}', protocol INTEGER NOT NULL DEFAULT 0, version TEXT NOT NULL DEFAULT '');
INSERT INTO "members" VALUES('3333333333333333333333333333333333333333333333333333333333333333','worker','car1','trips maps','127.0.0.1',7471,0,1,'{"model":"van"}',1,'0.1.0');
INSERT INTO "members" VALUES('5555555555555555555555555555555555555555555555555555555555555555','worker','sold','','127.0.0.1',7472,1,1,'{}',0,'');
CREATE TABLE sightings (key TEXT PRIMARY KEY, facts TEXT);
INSERT INTO "sightings" VALUES('3333333333333333333333333333333333333333333333333333333333333333','{"time":1790000000.5,"absence":"failed","held":["map 1 of job a2"],"route":"relay","behind_nat":true,"slots":1,"python":"3.11","sandbox":"none"}');
CREATE TABLE tokens (role TEXT PRIMARY KEY, secret BLOB);
INSERT INTO "tokens" VALUES('worker',X'00000000000000000000000000000000');
INSERT INTO "tokens" VALUES('client',X'01010101010101010101010101010101');
INSERT INTO "tokens" VALUES('standby',X'02020202020202020202020202020202');
COMMIT;
