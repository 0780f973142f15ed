-- Made-up keys.
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE fleet (public TEXT, secret TEXT, host TEXT, port INTEGER);
INSERT INTO "fleet" VALUES('1111111111111111111111111111111111111111111111111111111111111111','2222222222222222222222222222222222222222222222222222222222222222','127.0.0.1',7470);
CREATE TABLE jobs (number INTEGER PRIMARY KEY, facts TEXT);
INSERT INTO "jobs" VALUES(1,'{"id":"a1","state":"finished"}');
INSERT INTO "jobs" VALUES(2,'{"id":"b65531306d","name":"fuel","sender":"user@laptop","state":"finished","phase":null,"waiting":"","advice":"","seconds":0.03,"seconds_left":null,"records_per_second":41,"maps":{"unassigned":0,"assigned":0,"running":0,"finished":1},"reduces":{"unassigned":0,"assigned":0,"running":0,"finished":1},"retries":1,"backups":0,"bytes_read":66,"bytes_shuffled":33,"bytes_returned":53,"counters":{"litres":null,"rows":1},"skipped":1,"skipped_records":[{"where":"item 0","record":"0","error":"ZeroDivisionError: division by zero"}],"missing":[],"left_out":{},"error":null,"failed_on":null,"timeline":"[{\"worker\":\"car1\",\"task\":\"reduce 0\",\"start\":0.025,\"end\":0.027,\"fate\":\"finished\",\"why\":\"\"},{\"worker\":\"car1\",\"task\":\"map 0\",\"start\":0.009,\"end\":0.015,\"fate\":\"failed\",\"why\":\"\"},{\"worker\":\"car1\",\"task\":\"map 0\",\"start\":0.016,\"end\":0.024,\"fate\":\"finished\",\"why\":\"retry\"}]"}');
CREATE TABLE members (key TEXT PRIMARY KEY, role TEXT, name TEXT, shares TEXT, host TEXT, port INTEGER, removed INTEGER, revision INTEGER);
INSERT INTO "members" VALUES('3333333333333333333333333333333333333333333333333333333333333333','worker','car1','trips maps','127.0.0.1',7471,0,1);
INSERT INTO "members" VALUES('5555555555555555555555555555555555555555555555555555555555555555','worker','sold','','127.0.0.1',7472,1,1);
CREATE TABLE tokens (role TEXT PRIMARY KEY, secret BLOB);
INSERT INTO "tokens" VALUES('worker',X'00000000000000000000000000000000');
INSERT INTO "tokens" VALUES('client',X'01010101010101010101010101010101');
INSERT INTO "tokens" VALUES('standby',X'02020202020202020202020202020202');
COMMIT;
