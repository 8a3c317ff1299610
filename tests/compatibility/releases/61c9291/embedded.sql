PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE broadcasts (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    channel TEXT NOT NULL,
    line    TEXT NOT NULL,
    sent_at INTEGER NOT NULL
);
CREATE TABLE events (
    -- Other processes follow by id, and without AUTOINCREMENT ids restart once the table is empty.
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    channel        TEXT NOT NULL,
    event_offset   INTEGER NOT NULL,
    stamp          INTEGER NOT NULL,
    previous_stamp INTEGER NOT NULL,
    ends           INTEGER NOT NULL,
    bytes_before   INTEGER NOT NULL,
    body           TEXT NOT NULL
);
INSERT INTO "events" VALUES(1,'room: é{&}😀',1,1798530700994514,1798530700994513,0,0,'{"data":"é😀\u2028"}');
INSERT INTO "events" VALUES(2,'room:ended',1,1798530700997667,1798530700997666,0,0,'{"data":null}');
INSERT INTO "events" VALUES(3,'room:ended',2,1798530700997668,1798530700997667,1,13,'{"data":"last"}');
INSERT INTO "events" VALUES(7,'room:trimmed',4,1798530700997935,1798530700997934,0,30,'{"data":3}');
INSERT INTO "events" VALUES(8,'room:trimmed',5,1798530700997936,1798530700997935,0,40,'{"data":4}');
INSERT INTO "events" VALUES(9,'room:plain',1,1798530700998188,1798530700998187,0,0,'{"data":1}');
INSERT INTO "events" VALUES(10,'room:plain',2,1798530700998189,1798530700998188,0,10,'{"event":"named","data":{"b":[null,true],"a":"two\nlines"}}');
INSERT INTO "events" VALUES(11,'room:plain',3,1798530700998190,1798530700998189,0,69,'{"data":12345678901234567890123}');
INSERT INTO "events" VALUES(12,'*disconnect:banned',1,1798530701000313,1798530701000312,0,0,'{"data":null}');
INSERT INTO "events" VALUES(13,'*disconnects',1,1798530701000639,1798530700970148,0,0,'{"data":{"sub":"banned","stamp":1798530701000313}}');
INSERT INTO "events" VALUES(14,'room:clients',1,1798530701519345,1798530701519344,0,0,'{"event":"said","sub":"42","idempotency_key":"mine","data":"hello"}');
INSERT INTO "events" VALUES(15,'*drains',1,1798530701931863,1798530701931862,0,0,'{"data":{"node":"879ddeaa","version":"0.1.0","deadline_ms":25000,"reason":"SIGTERM","duration_ms":3,"forced":false,"connections_at_start":0,"connections_terminated":0,"active_requests_at_start":0,"requests_aborted":0,"jobs_requeued":0,"resource_close_failures":0}}');
CREATE TABLE heads (
    channel          TEXT PRIMARY KEY,
    last_offset      INTEGER NOT NULL,
    stamp            INTEGER NOT NULL,
    born             INTEGER NOT NULL,
    ended            INTEGER NOT NULL,
    -- Bytes of all events ever appended; less an event's bytes_before, that is the size from there on.
    total_bytes      INTEGER NOT NULL,
    -- NULL while the channel keeps no events.
    events_expire_at INTEGER,
    expires_at       INTEGER NOT NULL
) WITHOUT ROWID;
INSERT INTO "heads" VALUES('*disconnect:banned',1,1798530701000313,1798530701000312,0,13,1798530702000312,2113890702079787);
INSERT INTO "heads" VALUES('*disconnects',1,1798530701000639,1798530700970148,0,50,1798531301000639,1798531301000639);
INSERT INTO "heads" VALUES('*drains',1,1798530701931863,1798530701931862,0,264,1798617101931862,1798617101931862);
INSERT INTO "heads" VALUES('*watch',0,1798530700972471,1798530700972471,0,0,NULL,1798531075972471);
INSERT INTO "heads" VALUES('room: é{&}😀',1,1798530700994514,1798530700994513,0,23,2113890700994513,2113891301803855);
INSERT INTO "heads" VALUES('room:clients',1,1798530701519345,1798530701519344,0,67,2113890701519344,2113891301811367);
INSERT INTO "heads" VALUES('room:empty',0,1798530701793425,1798530701793425,0,0,NULL,2113891301793425);
INSERT INTO "heads" VALUES('room:ended',2,1798530700997668,1798530700997666,1,28,2113890700997666,2113891301806895);
INSERT INTO "heads" VALUES('room:plain',3,1798530700998190,1798530700998187,0,101,2113890700998187,2113891301803855);
INSERT INTO "heads" VALUES('room:trimmed',5,1798530700997936,1798530700997931,0,50,2113890700997931,2113891301807280);
CREATE TABLE idempotency (
    channel      TEXT NOT NULL,
    key          TEXT NOT NULL,
    event_offset INTEGER NOT NULL,
    stamp        INTEGER NOT NULL,
    expires_at   INTEGER NOT NULL,
    PRIMARY KEY (channel, key)
) WITHOUT ROWID;
INSERT INTO "idempotency" VALUES('room:clients','["42","mine"]                                                                                                                    ',1,1798530701519345,1798531001519344);
INSERT INTO "idempotency" VALUES('room:plain','first',1,1798530700998188,1798531000998187);
CREATE TABLE job_bytes (total INTEGER NOT NULL);
INSERT INTO "job_bytes" VALUES(0);
CREATE TABLE jobs (id TEXT PRIMARY KEY, due_at INTEGER NOT NULL, payload TEXT NOT NULL);
CREATE TABLE leases (holder TEXT PRIMARY KEY, ends_at INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "leases" VALUES('0cc843f3f284a2c9',1798530715971986);
CREATE TABLE members (
    channel   TEXT NOT NULL,
    sub       TEXT NOT NULL,
    info      TEXT,
    notify    INTEGER NOT NULL,
    -- NULL while the member has a seat.
    leaves_at INTEGER,
    PRIMARY KEY (channel, sub)
) WITHOUT ROWID;
CREATE TABLE presence_versions (channel TEXT PRIMARY KEY, stamp INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE seats (
    holder  TEXT NOT NULL,
    channel TEXT NOT NULL,
    sub     TEXT NOT NULL,
    PRIMARY KEY (holder, channel, sub)
) WITHOUT ROWID;
CREATE INDEX heads_by_expiry ON heads (expires_at);
CREATE INDEX heads_by_event_expiry ON heads (events_expire_at) WHERE events_expire_at IS NOT NULL;
CREATE UNIQUE INDEX events_by_stamp ON events (channel, stamp, event_offset);
CREATE INDEX idempotency_by_expiry ON idempotency (expires_at);
CREATE INDEX seats_by_member ON seats (channel, sub);
CREATE INDEX members_by_leave ON members (leaves_at) WHERE leaves_at IS NOT NULL;
CREATE INDEX jobs_by_due ON jobs (due_at);
CREATE TRIGGER job_added AFTER INSERT ON jobs
    BEGIN UPDATE job_bytes SET total = total + octet_length(new.payload); END;
CREATE TRIGGER job_removed AFTER DELETE ON jobs
    BEGIN UPDATE job_bytes SET total = total - octet_length(old.payload); END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',15);
COMMIT;
