BEGIN TRANSACTION;
CREATE TABLE approval (
        id TEXT PRIMARY KEY, key TEXT NOT NULL UNIQUE, at REAL NOT NULL, expires REAL NOT NULL,
        caller TEXT NOT NULL, plan TEXT NOT NULL, state TEXT NOT NULL
    );
INSERT INTO "approval" VALUES('abc65909d','13d24bbe481123fe1bb79d62a9da3fb6ceeccd7a7014d58f82f5cf69254a4f35',1.79884063213545465466e+09,1.79884423213545465466e+09,'local','gateway.run title=Two steps
If a step fails, the run stops, and the earlier ones stay done.

Step 1 of 2: scout.edit new=2 old=1 target=local:~/file
On local (destroy, can be undone):
  change /tmp/opsgate-sample/file
--- /tmp/opsgate-sample/file
+++ /tmp/opsgate-sample/file
@@ -1 +1 @@
-1
+2

Step 2 of 2: scout.exec command=true shell=true
On local (destroy, cannot be undone, time limit 30 s):
  run with sh in /tmp/opsgate-sample: true
Planned again at its turn, after the steps above: at most a destroy on local.','waiting');
INSERT INTO "approval" VALUES('a5630a53f','9a0da0fa9744526ed99cba0bfbe141ca199413d1f2a4972c031b2fc73aabf51d',1.79884063213973045347e+09,1.79884123214076089855e+09,'local','scout.exec command=true
On local (destroy, cannot be undone, time limit 30 s):
  run in /tmp/opsgate-sample: true','refused');
CREATE TABLE audit (
        id INTEGER PRIMARY KEY, at REAL NOT NULL, caller TEXT NOT NULL, action TEXT NOT NULL, effect TEXT NOT NULL,
        hosts TEXT NOT NULL, arguments TEXT NOT NULL, outcome TEXT NOT NULL, message TEXT NOT NULL,
        seconds REAL, undo TEXT, approval TEXT
    );
INSERT INTO "audit" VALUES(1,1798840631.97728,'local','gateway.run','destroy','local','{"steps":"[202 characters]","title":"Two steps"}','approval_required','gateway.run needs a person''s approval. Nothing was changed.',1.60511016845703125e-01,NULL,'abc65909d');
INSERT INTO "audit" VALUES(2,1.79884063213838648795e+09,'local','scout.exec','destroy','local','{"command":"true"}','approval_required','scout.exec needs a person''s approval. Nothing was changed.',2.0580291748046875e-03,NULL,'a5630a53f');
CREATE TABLE event (
        id INTEGER PRIMARY KEY AUTOINCREMENT, at REAL NOT NULL, run TEXT NOT NULL, kind TEXT NOT NULL,
        detail TEXT NOT NULL
    );
INSERT INTO "event" VALUES(1,1.79884063213625860211e+09,'j6b912187','asked','abc65909d');
INSERT INTO "event" VALUES(2,1.79884063213992357252e+09,'jfa930f1d','asked','a5630a53f');
INSERT INTO "event" VALUES(3,1.79884063214092874529e+09,'jfa930f1d','answered','refused');
INSERT INTO "event" VALUES(4,1.79884063214103460306e+09,'jfa930f1d','ended','declined');
CREATE TABLE finding (
        id TEXT PRIMARY KEY, source TEXT NOT NULL, since REAL NOT NULL, seen INTEGER NOT NULL, missed INTEGER NOT NULL,
        told TEXT NOT NULL, finding TEXT NOT NULL
    );
INSERT INTO "finding" VALUES('9ae285736b7b7018','homelab',1.79884063214199638363e+09,3,0,'warning','{"host": "local", "severity": "warning", "kind": "disk_full", "subject": "/srv", "evidence": "93% used", "next": {"tool": "scout", "arguments": {"action": "df"}}}');
CREATE TABLE form (id TEXT PRIMARY KEY, expires REAL NOT NULL);
CREATE TABLE grant (
        id TEXT PRIMARY KEY, expires REAL NOT NULL, gateway TEXT NOT NULL, caller TEXT NOT NULL, action TEXT NOT NULL,
        hosts TEXT NOT NULL, sudo INTEGER NOT NULL, text TEXT NOT NULL
    );
CREATE TABLE login (digest TEXT PRIMARY KEY, expires REAL NOT NULL);
CREATE TABLE message (
        id TEXT NOT NULL, service TEXT NOT NULL, at REAL NOT NULL, sent INTEGER NOT NULL, message TEXT NOT NULL,
        PRIMARY KEY (id, service)
    );
INSERT INTO "message" VALUES('m1','service',1.79884063214558529851e+09,0,'{"title": "A title", "body": "A body", "page": "health", "kind": "warning", "question": null}');
CREATE TABLE mute (id TEXT PRIMARY KEY, expires REAL NOT NULL);
INSERT INTO "mute" VALUES('9ae285736b7b7018',1.79884423214521288868e+09);
CREATE TABLE output (id TEXT PRIMARY KEY, at REAL NOT NULL, caller TEXT NOT NULL, text TEXT NOT NULL);
CREATE TABLE question (
        id TEXT PRIMARY KEY, at REAL NOT NULL, run TEXT, caller TEXT NOT NULL, action TEXT NOT NULL,
        hosts TEXT NOT NULL, origin TEXT NOT NULL, answer TEXT, answered_by TEXT, reason TEXT NOT NULL DEFAULT '',
        sheet TEXT NOT NULL
    );
INSERT INTO "question" VALUES('abc65909d',1.79884063213631320002e+09,'j6b912187','local','gateway.run','["local"]','{"gateway": "p309a9424", "is_watching": false, "config": null, "folder": "/tmp/opsgate-sample", "roots": ["/tmp/opsgate-sample", "/tmp/opsgate-sample"]}',NULL,NULL,'','{"lead":"","action":"gateway.run","heading":"gateway.run title=Two steps","arguments":[],"plans":[],"gaps":[],"notes":["If a step fails, the run stops, and the earlier ones stay done."],"is_open_ended":false,"steps":[{"lead":"","action":"scout.edit","heading":"Step 1 of 2: scout.edit new=2 old=1 target=local:~/file","arguments":[],"plans":[{"host":"local","effect":"destroy","can_undo":true,"time_limit":"","effects":["change /tmp/opsgate-sample/file"],"warnings":[],"diff":"--- /tmp/opsgate-sample/file\n+++ /tmp/opsgate-sample/file\n@@ -1 +1 @@\n-1\n+2"}],"gaps":[],"notes":[],"is_open_ended":false,"steps":[]},{"lead":"","action":"scout.exec","heading":"Step 2 of 2: scout.exec command=true shell=true","arguments":[],"plans":[{"host":"local","effect":"destroy","can_undo":false,"time_limit":"time limit 30 s","effects":["run with sh in /tmp/opsgate-sample: true"],"warnings":[],"diff":""}],"gaps":[],"notes":["Planned again at its turn, after the steps above: at most a destroy on local."],"is_open_ended":false,"steps":[]}]}');
INSERT INTO "question" VALUES('a5630a53f',1.79884063213993930811e+09,'jfa930f1d','local','scout.exec','["local"]','{"gateway": "p309a9424", "is_watching": false, "config": null, "folder": "/tmp/opsgate-sample", "roots": ["/tmp/opsgate-sample", "/tmp/opsgate-sample"]}','refused','Firefox on Android in the console','Not today','{"lead":"","action":"scout.exec","heading":"scout.exec command=true","arguments":[],"plans":[{"host":"local","effect":"destroy","can_undo":false,"time_limit":"time limit 30 s","effects":["run in /tmp/opsgate-sample: true"],"warnings":[],"diff":""}],"gaps":[],"notes":[],"is_open_ended":false,"steps":[]}');
CREATE TABLE run (
        id TEXT PRIMARY KEY, at REAL NOT NULL, caller TEXT NOT NULL, action TEXT NOT NULL, state TEXT NOT NULL,
        key TEXT NOT NULL DEFAULT '', title TEXT NOT NULL DEFAULT '', hosts TEXT NOT NULL DEFAULT '[]',
        effects TEXT NOT NULL DEFAULT '[]', question TEXT, offer TEXT, approver TEXT, answered REAL, started REAL,
        ended REAL, audit INTEGER, undo TEXT, follow_ups TEXT NOT NULL DEFAULT '[]',
        detached TEXT NOT NULL DEFAULT '[]', stop_requests INTEGER NOT NULL DEFAULT 0,
        delivered INTEGER NOT NULL DEFAULT 0, settled INTEGER NOT NULL DEFAULT 0, output TEXT NOT NULL DEFAULT '',
        answer TEXT, plan TEXT NOT NULL DEFAULT '', request TEXT
    );
INSERT INTO "run" VALUES('j6b912187',1.79884063213591074946e+09,'local','gateway.run','waiting','f8317375e8fb97ac3bc36fd86118d71be5b4d87cf86f01e65511fc74a06619b0','Two steps','["local"]','["1. scout.edit", "2. scout.exec"]','abc65909d',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'[]','[]',0,0,0,'',NULL,'gateway.run title=Two steps
If a step fails, the run stops, and the earlier ones stay done.

Step 1 of 2: scout.edit new=2 old=1 target=local:~/file
On local (destroy, can be undone):
  change /tmp/opsgate-sample/file
--- /tmp/opsgate-sample/file
+++ /tmp/opsgate-sample/file
@@ -1 +1 @@
-1
+2

Step 2 of 2: scout.exec command=true shell=true
On local (destroy, cannot be undone, time limit 30 s):
  run with sh in /tmp/opsgate-sample: true
Planned again at its turn, after the steps above: at most a destroy on local.','["gateway_write",{"action":"run","response_format":"json","title":"Two steps","steps":[{"tool":"scout_write","arguments":{"action":"edit","target":"local:~/file","old":"1","new":"2"}},{"tool":"scout_write","arguments":{"action":"exec","command":"true","shell":true}}]}]');
INSERT INTO "run" VALUES('jfa930f1d',1.7988406321398038864e+09,'local','scout.exec','declined','02ac5ae971d41803ff3a53345b68f618851e2eb60f970b0f82433a783161931d','','["local"]','["run in /tmp/opsgate-sample: true"]','a5630a53f','{"gateway":"p309a9424","caller":"local","action":"scout.exec with a command","hosts":["local"],"sudo":false,"text":"Allow scout.exec on local for 30 minutes: this agent can then run ANY command there without asking, even one that deletes data"}',NULL,1.79884063214076089865e+09,NULL,1.7988406321409630775e+09,NULL,NULL,'[]','[]',0,0,0,'',NULL,'scout.exec command=true
On local (destroy, cannot be undone, time limit 30 s):
  run in /tmp/opsgate-sample: true','["scout_write",{"action":"exec","response_format":"json","command":"true"}]');
CREATE TABLE session (
        id TEXT PRIMARY KEY, digest TEXT NOT NULL UNIQUE, at REAL NOT NULL, expires REAL NOT NULL, device TEXT NOT NULL
    );
INSERT INTO "session" VALUES('s16419eeb','1e43c6183b983fbf3ba686411fe4ff3c518d13b3258a4abc65f7288d65240cb2',1.7988406321454665661e+09,1.7988442321454665661e+09,'Firefox on Android');
CREATE TABLE turn (name TEXT PRIMARY KEY, at REAL NOT NULL, detail TEXT NOT NULL);
INSERT INTO "turn" VALUES('watch',1.79884063214446830746e+09,'[]');
INSERT INTO "turn" VALUES('schedule:chores',1.79884063214500737192e+09,'0 9 * * 0 UTC');
CREATE TABLE undo (
        id TEXT NOT NULL, step INTEGER NOT NULL, at REAL NOT NULL, caller TEXT NOT NULL, action TEXT NOT NULL,
        host TEXT NOT NULL, summary TEXT NOT NULL, kind TEXT NOT NULL, state TEXT NOT NULL, after TEXT,
        used INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (id, step)
    );
CREATE INDEX audit_at ON audit (at);
CREATE INDEX undo_at ON undo (at);
CREATE INDEX run_at ON run (at);
CREATE INDEX run_open ON run (state) WHERE ended IS NULL;
CREATE INDEX run_unsettled ON run (at) WHERE state = 'interrupted' AND NOT settled;
CREATE INDEX run_undelivered ON run (key) WHERE question NOT NULL AND NOT delivered;
CREATE INDEX event_question ON event (detail) WHERE kind = 'asked';
CREATE INDEX question_at ON question (at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('event',4);
COMMIT;
PRAGMA user_version = 3;
