BEGIN TRANSACTION;
CREATE TABLE approval (
        id TEXT PRIMARY KEY, key TEXT NOT NULL UNIQUE, at REAL NOT NULL, expires REAL NOT NULL,
        caller TEXT NOT NULL, plan TEXT NOT NULL, state TEXT NOT NULL
    );
INSERT INTO "approval" VALUES('ae1ee7f39','13d24bbe481123fe1bb79d62a9da3fb6ceeccd7a7014d58f82f5cf69254a4f35',1.79883995293454051014e+09,1.79884355293454051023e+09,'local','gateway.run title=Two steps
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
INSERT INTO "approval" VALUES('a4dbf8ac0','9a0da0fa9744526ed99cba0bfbe141ca199413d1f2a4972c031b2fc73aabf51d',1.79883995294120264049e+09,1.79884055294274449341e+09,'local','scout.exec command=true
On local (destroy, cannot be undone, time limit 30 s):
  run in /tmp/opsgate-sample: true','refused');
CREATE TABLE audit (
        id INTEGER PRIMARY KEY, at REAL NOT NULL, caller TEXT NOT NULL, action TEXT NOT NULL, effect TEXT NOT NULL,
        hosts TEXT NOT NULL, arguments TEXT NOT NULL, outcome TEXT NOT NULL, message TEXT NOT NULL,
        seconds REAL, undo TEXT, approval TEXT
    );
INSERT INTO "audit" VALUES(1,1.79883995272546696663e+09,'local','gateway.run','destroy','local','{"steps":"[202 characters]","title":"Two steps"}','approval_required','gateway.run needs a person''s approval. Nothing was changed.',2.12709903717041015625e-01,NULL,'ae1ee7f39');
INSERT INTO "audit" VALUES(2,1.79883995293878722193e+09,'local','scout.exec','destroy','local','{"command":"true"}','approval_required','scout.exec needs a person''s approval. Nothing was changed.',3.32736968994140625e-03,NULL,'a4dbf8ac0');
CREATE TABLE event (
        id INTEGER PRIMARY KEY AUTOINCREMENT, at REAL NOT NULL, run TEXT NOT NULL, kind TEXT NOT NULL,
        detail TEXT NOT NULL
    );
INSERT INTO "event" VALUES(1,1.79883995293517756457e+09,'j105dbaa1','asked','ae1ee7f39');
INSERT INTO "event" VALUES(2,1.79883995294140791891e+09,'jc115280b','asked','a4dbf8ac0');
INSERT INTO "event" VALUES(3,1.79883995294293069842e+09,'jc115280b','answered','refused');
INSERT INTO "event" VALUES(4,1.79883995294303512574e+09,'jc115280b','ended','declined');
CREATE TABLE finding (
        id TEXT PRIMARY KEY, source TEXT NOT NULL, since REAL NOT NULL, seen INTEGER NOT NULL, missed INTEGER NOT NULL,
        told TEXT NOT NULL, finding TEXT NOT NULL
    );
INSERT INTO "finding" VALUES('9ae285736b7b7018','homelab',1.79883995294550085063e+09,3,0,'warning','{"host": "local", "severity": "warning", "kind": "disk_full", "subject": "/srv", "evidence": "93% used", "next": {"tool": "scout", "arguments": {"action": "df"}}}');
CREATE TABLE form (id TEXT PRIMARY KEY, expires REAL NOT NULL);
CREATE TABLE grant (
        id TEXT PRIMARY KEY, expires REAL NOT NULL, gateway TEXT NOT NULL, caller TEXT NOT NULL, action TEXT NOT NULL,
        hosts TEXT NOT NULL, sudo INTEGER NOT NULL, text TEXT NOT NULL
    );
CREATE TABLE login (digest TEXT PRIMARY KEY, expires REAL NOT NULL);
CREATE TABLE mute (id TEXT PRIMARY KEY, expires REAL NOT NULL);
INSERT INTO "mute" VALUES('9ae285736b7b7018',1.7988435529496471882e+09);
CREATE TABLE output (id TEXT PRIMARY KEY, at REAL NOT NULL, caller TEXT NOT NULL, text TEXT NOT NULL);
CREATE TABLE question (
        id TEXT PRIMARY KEY, at REAL NOT NULL, run TEXT, caller TEXT NOT NULL, action TEXT NOT NULL,
        hosts TEXT NOT NULL, origin TEXT NOT NULL, answer TEXT, answered_by TEXT, reason TEXT NOT NULL DEFAULT '',
        told INTEGER NOT NULL DEFAULT 0, sheet TEXT NOT NULL
    );
INSERT INTO "question" VALUES('ae1ee7f39',1.79883995293523168568e+09,'j105dbaa1','local','gateway.run','["local"]','{"gateway": "p0560072b", "is_watching": false, "config": null, "folder": "/tmp/opsgate-sample", "roots": ["/tmp/opsgate-sample", "/tmp/opsgate-sample"]}',NULL,NULL,'',0,'{"lead":"","action":"gateway.run","heading":"gateway.run title=Two steps","arguments":[],"plans":[],"gaps":[],"notes":["If a step fails, the run stops, and the earlier ones stay done."],"is_open_ended":false,"steps":[{"lead":"","action":"scout.edit","heading":"Step 1 of 2: scout.edit new=2 old=1 target=local:~/file","arguments":[],"plans":[{"host":"local","effect":"destroy","can_undo":true,"time_limit":"","effects":["change /tmp/opsgate-sample/file"],"warnings":[],"diff":"--- /tmp/opsgate-sample/file\n+++ /tmp/opsgate-sample/file\n@@ -1 +1 @@\n-1\n+2"}],"gaps":[],"notes":[],"is_open_ended":false,"steps":[]},{"lead":"","action":"scout.exec","heading":"Step 2 of 2: scout.exec command=true shell=true","arguments":[],"plans":[{"host":"local","effect":"destroy","can_undo":false,"time_limit":"time limit 30 s","effects":["run with sh in /tmp/opsgate-sample: true"],"warnings":[],"diff":""}],"gaps":[],"notes":["Planned again at its turn, after the steps above: at most a destroy on local."],"is_open_ended":false,"steps":[]}]}');
INSERT INTO "question" VALUES('a4dbf8ac0',1.79883995294142389302e+09,'jc115280b','local','scout.exec','["local"]','{"gateway": "p0560072b", "is_watching": false, "config": null, "folder": "/tmp/opsgate-sample", "roots": ["/tmp/opsgate-sample", "/tmp/opsgate-sample"]}','refused','Firefox on Android in the console','Not today',0,'{"lead":"","action":"scout.exec","heading":"scout.exec command=true","arguments":[],"plans":[{"host":"local","effect":"destroy","can_undo":false,"time_limit":"time limit 30 s","effects":["run in /tmp/opsgate-sample: true"],"warnings":[],"diff":""}],"gaps":[],"notes":[],"is_open_ended":false,"steps":[]}');
CREATE TABLE run (
        id TEXT PRIMARY KEY, at REAL NOT NULL, caller TEXT NOT NULL, action TEXT NOT NULL, state TEXT NOT NULL,
        key TEXT NOT NULL DEFAULT '', title TEXT NOT NULL DEFAULT '', hosts TEXT NOT NULL DEFAULT '[]',
        effects TEXT NOT NULL DEFAULT '[]', question TEXT, offer TEXT, approver TEXT, answered REAL, started REAL,
        ended REAL, audit INTEGER, undo TEXT, follow_ups TEXT NOT NULL DEFAULT '[]',
        detached TEXT NOT NULL DEFAULT '[]', stop_requests INTEGER NOT NULL DEFAULT 0,
        delivered INTEGER NOT NULL DEFAULT 0, settled INTEGER NOT NULL DEFAULT 0, output TEXT NOT NULL DEFAULT '',
        answer TEXT, plan TEXT NOT NULL DEFAULT '', request TEXT
    );
INSERT INTO "run" VALUES('j105dbaa1',1.79883995293483805654e+09,'local','gateway.run','waiting','f8317375e8fb97ac3bc36fd86118d71be5b4d87cf86f01e65511fc74a06619b0','Two steps','["local"]','["1. scout.edit", "2. scout.exec"]','ae1ee7f39',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'[]','[]',0,0,0,'',NULL,'gateway.run title=Two steps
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
INSERT INTO "run" VALUES('jc115280b',1.79883995294128751748e+09,'local','scout.exec','declined','02ac5ae971d41803ff3a53345b68f618851e2eb60f970b0f82433a783161931d','','["local"]','["run in /tmp/opsgate-sample: true"]','a4dbf8ac0','{"gateway":"p0560072b","caller":"local","action":"scout.exec with a command","hosts":["local"],"sudo":false,"text":"Allow scout.exec on local for 30 minutes: this agent can then run ANY command there without asking, even one that deletes data"}',NULL,1.79883995294274449351e+09,NULL,1.79883995294296503064e+09,NULL,NULL,'[]','[]',0,0,0,'',NULL,'scout.exec command=true
On local (destroy, cannot be undone, time limit 30 s):
  run in /tmp/opsgate-sample: true','["scout_write",{"action":"exec","response_format":"json","command":"true"}]');
CREATE TABLE session (
        id TEXT PRIMARY KEY, digest TEXT NOT NULL UNIQUE, at REAL NOT NULL, expires REAL NOT NULL, device TEXT NOT NULL
    );
INSERT INTO "session" VALUES('sa8817faa','a2a386701be5492ed1cd120d3f0f401ccd4b2fbe4944d7cc52043751658064bc',1.79883995294990611073e+09,1.79884355294990611073e+09,'Firefox on Android');
CREATE TABLE turn (name TEXT PRIMARY KEY, at REAL NOT NULL, detail TEXT NOT NULL);
INSERT INTO "turn" VALUES('watch',1.79883995294887757306e+09,'[]');
INSERT INTO "turn" VALUES('schedule:chores',1.79883995294946575161e+09,'0 9 * * 0 UTC');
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
