BEGIN TRANSACTION;
CREATE TABLE approval (
        id TEXT PRIMARY KEY, key TEXT NOT NULL UNIQUE, at REAL NOT NULL, expires REAL NOT NULL,
        caller TEXT NOT NULL, plan TEXT NOT NULL, state TEXT NOT NULL
    );
CREATE TABLE audit (
        id INTEGER PRIMARY KEY, at REAL NOT NULL, caller TEXT NOT NULL, action TEXT NOT NULL, effect TEXT NOT NULL,
        hosts TEXT NOT NULL, arguments TEXT NOT NULL, outcome TEXT NOT NULL, message TEXT NOT NULL,
        seconds REAL, undo TEXT, approval TEXT
    );
INSERT INTO "audit" VALUES(1,1.79860544857236981397e+09,'local','scout.exec','destroy','local','{"command":"echo done"}','approval_required','scout.exec needs a person''s approval. Nothing was changed.',9.95142459869384765625e-02,NULL,'a38c3e506');
INSERT INTO "audit" VALUES(2,1.79860544867291975018e+09,'local','scout.exec','destroy','local','{"command":"echo done"}','ok','',8.3239078521728515625e-03,NULL,'a38c3e506');
INSERT INTO "audit" VALUES(3,1.79860544868249154094e+09,'local','gateway.run','destroy','local','{"steps":"[218 characters]","title":"Two edits"}','approval_required','gateway.run needs a person''s approval. Nothing was changed.',4.9958705902099609375e-02,NULL,'a8b4bb4ef');
INSERT INTO "audit" VALUES(4,1.79860544873311543464e+09,'local','gateway.run','destroy','local','{"steps":"[218 characters]","title":"Two edits"}','ok','',2.06037759780883789062e-01,'u5673645a','a8b4bb4ef');
INSERT INTO "audit" VALUES(5,1.79860544875770163534e+09,'local','scout.edit','destroy','local','{"new":"[1 characters]","old":"1","target":"local:~/file"}','ok','',8.64493846893310546875e-02,'u5673645a.1',NULL);
INSERT INTO "audit" VALUES(6,1.79860544884484267235e+09,'local','scout.edit','destroy','local','{"new":"[1 characters]","old":"2","target":"local:~/file"}','ok','',9.29324626922607421875e-02,'u5673645a.2',NULL);
INSERT INTO "audit" VALUES(7,1.7986054489400119782e+09,'local','gateway.run','destroy','local','{"steps":"[199 characters]"}','approval_required','gateway.run needs a person''s approval. Nothing was changed.',4.3432712554931640625e-03,NULL,'a2e1bb0e4');
INSERT INTO "audit" VALUES(8,1.7986054489449555874e+09,'local','gateway.run','destroy','local','{"steps":"[199 characters]"}','failed','Step 1 of 2 (scout.exec) failed: The command exited with code 3 on local.',6.896495819091796875e-03,NULL,'a2e1bb0e4');
INSERT INTO "audit" VALUES(9,1.79860544894812703128e+09,'local','scout.exec','destroy','local','{"command":"echo said; exit 3","shell":true}','failed','The command exited with code 3 on local.',2.68650054931640625e-03,NULL,NULL);
INSERT INTO "audit" VALUES(10,1.79860544895245957376e+09,'local','scout.exec','destroy','local','{"command":"echo refused"}','approval_required','scout.exec needs a person''s approval. Nothing was changed.',1.9829273223876953125e-03,NULL,'a86481e0b');
INSERT INTO "audit" VALUES(11,1.79860544895512247092e+09,'local','scout.exec','destroy','local','{"command":"echo granted"}','approval_required','scout.exec needs a person''s approval. Nothing was changed.',1.87206268310546875e-03,NULL,'a760cc072');
INSERT INTO "audit" VALUES(12,1.79860544895765471461e+09,'local','scout.exec','destroy','local','{"command":"echo granted"}','ok','',0.0039825439453125,NULL,'gfa23f7df');
INSERT INTO "audit" VALUES(13,1.79860544896227860455e+09,'local','scout.exec','destroy','local','{"command":"sleep 1","detach":true}','started','',NULL,NULL,'gfa23f7df');
INSERT INTO "audit" VALUES(14,1.7986054490225105286e+09,'local','gateway.job.list','read','','{}','ok','',4.764080047607421875e-03,NULL,NULL);
INSERT INTO "audit" VALUES(15,1.79860544902856016162e+09,'local','gateway.job.get','read','','{"id":"jdb14cc12"}','ok','',2.5975704193115234375e-03,NULL,NULL);
INSERT INTO "audit" VALUES(16,1.79860544903152823445e+09,'local','gateway.job.get','read','','{"id":"j83f9cf82"}','denied','The user declined scout.exec. Nothing was changed.',1.4460086822509765625e-03,NULL,NULL);
INSERT INTO "audit" VALUES(17,1.79860544903327798844e+09,'local','gateway.job.get','read','','{"id":"j91001881"}','failed','The job j91001881 failed.',1.5408992767333984375e-03,NULL,NULL);
INSERT INTO "audit" VALUES(18,1.79860544903518819806e+09,'local','gateway.job.get','read','','{"id":"j9d9610d9"}','ok','',1.40476226806640625e-03,NULL,NULL);
INSERT INTO "audit" VALUES(19,1.79860544903690385823e+09,'local','gateway.job.get','read','','{"id":"jab7a3af5"}','ok','',1.074314117431640625e-03,NULL,NULL);
CREATE TABLE event (
        id INTEGER PRIMARY KEY AUTOINCREMENT, at REAL NOT NULL, run TEXT NOT NULL, kind TEXT NOT NULL,
        detail TEXT NOT NULL
    );
INSERT INTO "event" VALUES(1,1.79860544867056918144e+09,'jab7a3af5','asked','a38c3e506');
INSERT INTO "event" VALUES(2,1.7986054486727850437e+09,'jab7a3af5','answered','once');
INSERT INTO "event" VALUES(3,1.798605448676693201e+09,'jab7a3af5','started','');
INSERT INTO "event" VALUES(4,1.79860544868177986139e+09,'jab7a3af5','ended','done');
INSERT INTO "event" VALUES(5,1.79860544873123097417e+09,'j9d9610d9','asked','a8b4bb4ef');
INSERT INTO "event" VALUES(6,1.79860544873300814625e+09,'j9d9610d9','answered','once');
INSERT INTO "event" VALUES(7,1.79860544875717544557e+09,'j9d9610d9','started','');
INSERT INTO "event" VALUES(8,1.79860544893955492974e+09,'j9d9610d9','ended','done');
INSERT INTO "event" VALUES(9,1.79860544894346117972e+09,'j91001881','asked','a2e1bb0e4');
INSERT INTO "event" VALUES(10,1.79860544894484806056e+09,'j91001881','answered','once');
INSERT INTO "event" VALUES(11,1.79860544894776892659e+09,'j91001881','started','');
INSERT INTO "event" VALUES(12,1.79860544895214438439e+09,'j91001881','ended','failed');
INSERT INTO "event" VALUES(13,1.79860544895390486721e+09,'j83f9cf82','asked','a86481e0b');
INSERT INTO "event" VALUES(14,1.79860544895491695407e+09,'j83f9cf82','answered','refused');
INSERT INTO "event" VALUES(15,1.79860544895502614971e+09,'j83f9cf82','ended','declined');
INSERT INTO "event" VALUES(16,1.79860544895654249188e+09,'jdb14cc12','asked','a760cc072');
INSERT INTO "event" VALUES(17,1.79860544895752906798e+09,'jdb14cc12','answered','grant');
INSERT INTO "event" VALUES(18,1.79860544895934557907e+09,'jdb14cc12','started','');
INSERT INTO "event" VALUES(19,1.79860544896194958679e+09,'jdb14cc12','ended','done');
INSERT INTO "event" VALUES(20,1.79860544896366786955e+09,'j141246a1','started','');
CREATE TABLE grant (
        id TEXT PRIMARY KEY, expires REAL NOT NULL, gateway TEXT NOT NULL, caller TEXT NOT NULL, action TEXT NOT NULL,
        hosts TEXT NOT NULL, sudo INTEGER NOT NULL, text TEXT NOT NULL
    );
INSERT INTO "grant" VALUES('gfa23f7df',1.79860724895739197736e+09,'p95d55977','local','scout.exec with a command','["local"]',0,'Allow scout.exec on local for 30 minutes: this agent can then run ANY command there without asking, even one that deletes data');
CREATE TABLE output (id TEXT PRIMARY KEY, at REAL NOT NULL, caller TEXT NOT NULL, text TEXT NOT NULL);
CREATE TABLE run (
        id TEXT PRIMARY KEY, at REAL NOT NULL, caller TEXT NOT NULL, action TEXT NOT NULL, state TEXT NOT NULL,
        key TEXT NOT NULL DEFAULT '', title TEXT NOT NULL DEFAULT '', hosts TEXT NOT NULL DEFAULT '[]',
        effects TEXT NOT NULL DEFAULT '[]', question TEXT, offer TEXT, approver TEXT, answered REAL, started REAL,
        ended REAL, audit INTEGER, undo TEXT, follow_ups TEXT NOT NULL DEFAULT '[]',
        detached TEXT NOT NULL DEFAULT '[]', stop_requests INTEGER NOT NULL DEFAULT 0,
        delivered INTEGER NOT NULL DEFAULT 0, settled INTEGER NOT NULL DEFAULT 0, output TEXT NOT NULL DEFAULT '',
        answer TEXT, plan TEXT NOT NULL DEFAULT '', request TEXT
    );
INSERT INTO "run" VALUES('jab7a3af5',1.79860544867005348211e+09,'local','scout.exec','done','9d0d3b4af2f3c5f5b4bbd0d6dc8cb0ee2ecfe384f550f38b7e737d48ce42a832','','["local"]','["run in /tmp/opsgate-sample: echo done"]','a38c3e506','{"gateway":"p95d55977","caller":"local","action":"scout.exec with a command","hosts":["local"],"sudo":false,"text":"Allow scout.exec on local for 30 minutes: this agent can then run ANY command there without asking, even one that deletes data"}','the embedding program',1.79860544867256474501e+09,1.79860544867659664152e+09,1.79860544868167662613e+09,2,NULL,'[]','[]',0,1,0,'done
','{"result":{"values":{"host":"local","outcome":"done","effects":["run in /tmp/opsgate-sample: echo done"],"warnings":[],"command":"echo done","exit_code":0,"stdout":"done\n","stderr":"","path":"/tmp/opsgate-sample"},"shown":"host: local\noutcome: done\neffects:\n- run in /tmp/opsgate-sample: echo done\nexit_code: 0\nstdout: done"},"error":null,"notes":[],"undo":null}','scout.exec command=echo done
On local (destroy, cannot be undone, time limit 30 s):
  run in /tmp/opsgate-sample: echo done','["scout_write",{"action":"exec","response_format":"json","command":"echo done"}]');
INSERT INTO "run" VALUES('j9d9610d9',1.79860544873097205165e+09,'local','gateway.run','done','fcddd4bbf9ad78c2ae62351d5a6c345421782cf0502e1bad3e0b80ee9e6e3b91','Two edits','["local"]','["1. scout.edit", "2. scout.edit"]','a8b4bb4ef',NULL,'the embedding program',1.79860544873288965227e+09,1.79860544875710582734e+09,1.79860544893950533864e+09,4,'u5673645a','[]','[]',0,1,0,'Step 1 of 2: scout.edit
Step 2 of 2: scout.edit
','{"result":{"values":{"title":"Two edits","outcome":"done","effect":"destroy","steps":[{"number":1,"tool":"scout_write","action":"scout.edit","outcome":"done","result":{"host":"local","outcome":"done","effects":["change /tmp/opsgate-sample/file"],"warnings":[],"undo":"u5673645a.1"}},{"number":2,"tool":"scout_write","action":"scout.edit","outcome":"done","result":{"host":"local","outcome":"done","effects":["change /tmp/opsgate-sample/file"],"warnings":[],"undo":"u5673645a.2"}}]},"shown":"Two edits: done\n## 1. scout.edit: done\nhost: local\noutcome: done\neffects:\n- change /tmp/opsgate-sample/file\nundo: u5673645a.1\n## 2. scout.edit: done\nhost: local\noutcome: done\neffects:\n- change /tmp/opsgate-sample/file\nundo: u5673645a.2"},"error":null,"notes":[],"undo":"u5673645a"}','gateway.run title=Two edits
If a step fails, the run stops, and the earlier ones stay done.

Step 1 of 2: scout.edit new=2 old=1 target=local:~/file
On local (destroy, can be undone):
  change /tmp/opsgate-sample/file
--- /tmp/opsgate-sample/file
+++ /tmp/opsgate-sample/file
@@ -1 +1 @@
-1
+2

Step 2 of 2: scout.edit new=3 old=2 target=local:~/file
Planned again at its turn, after the steps above: at most a destroy on local. As things are, it would fail: `old` is not in the file.','["gateway_write",{"action":"run","response_format":"json","title":"Two edits","steps":[{"tool":"scout_write","arguments":{"action":"edit","target":"local:~/file","old":"1","new":"2"}},{"tool":"scout_write","arguments":{"action":"edit","target":"local:~/file","old":"2","new":"3"}}]}]');
INSERT INTO "run" VALUES('j91001881',1.79860544894326066975e+09,'local','gateway.run','failed','a14f5b67611534635e1a78cc68aefef76381fa62fd4734caa07f7c1d6dd8c98b','','["local"]','["1. scout.exec", "2. scout.exec"]','a2e1bb0e4',NULL,'the embedding program',1.79860544894472646716e+09,1.79860544894771599766e+09,1.79860544895210027697e+09,8,NULL,'[]','[]',0,1,0,'Step 1 of 2: scout.exec
said
','{"result":{"values":{"title":"","outcome":"failed","effect":"destroy","steps":[{"number":1,"tool":"scout_write","action":"scout.exec","outcome":"failed","result":{"host":"local","command":"sh -c ''echo said; exit 3''","exit_code":3,"stdout":"said\n","stderr":"","path":"/tmp/opsgate-sample","error":{"kind":"failed","message":"The command exited with code 3 on local.","hint":""}}},{"number":2,"tool":"scout_write","action":"scout.exec","outcome":"skipped","result":{}}]},"shown":"run: failed\n## 1. scout.exec: failed\nerror (failed): The command exited with code 3 on local.\nhost: local\nexit_code: 3\nstdout: said\n## 2. scout.exec: skipped"},"error":{"kind":"failed","message":"Step 1 of 2 (scout.exec) failed: The command exited with code 3 on local.","hint":"The steps'' answers follow."},"notes":[],"undo":null}','gateway.run
If a step fails, the run stops, and the earlier ones stay done.

Step 1 of 2: scout.exec command=echo said; exit 3 shell=true
On local (destroy, cannot be undone, time limit 30 s):
  run with sh in /tmp/opsgate-sample: echo said; exit 3

Step 2 of 2: scout.exec command=true shell=true
On local (destroy, cannot be undone, time limit 30 s):
  run with sh in /tmp/opsgate-sample: true
Planned again at its turn, after the steps above: at most a destroy on local.','["gateway_write",{"action":"run","response_format":"json","steps":[{"tool":"scout_write","arguments":{"action":"exec","command":"echo said; exit 3","shell":true}},{"tool":"scout_write","arguments":{"action":"exec","command":"true","shell":true}}]}]');
INSERT INTO "run" VALUES('j83f9cf82',1.79860544895376944546e+09,'local','scout.exec','declined','bd8ca8f0f73dfd921272fd92e4b5f50d327251cec90005c15ee3a5d791c67d05','','["local"]','["run in /tmp/opsgate-sample: echo refused"]','a86481e0b','{"gateway":"p95d55977","caller":"local","action":"scout.exec with a command","hosts":["local"],"sudo":false,"text":"Allow scout.exec on local for 30 minutes: this agent can then run ANY command there without asking, even one that deletes data"}',NULL,1.79860544895478725434e+09,NULL,1.79860544895493555065e+09,NULL,NULL,'[]','[]',0,1,0,'',NULL,'scout.exec command=echo refused
On local (destroy, cannot be undone, time limit 30 s):
  run in /tmp/opsgate-sample: echo refused','["scout_write",{"action":"exec","response_format":"json","command":"echo refused"}]');
INSERT INTO "run" VALUES('jdb14cc12',1.79860544895638871194e+09,'local','scout.exec','done','3c24e29c1ad760993d68c59d76f839520307ad8f17831ae1c0bdd424584a5141','','["local"]','["run in /tmp/opsgate-sample: echo granted"]','a760cc072','{"gateway":"p95d55977","caller":"local","action":"scout.exec with a command","hosts":["local"],"sudo":false,"text":"Allow scout.exec on local for 30 minutes: this agent can then run ANY command there without asking, even one that deletes data"}','the grant gfa23f7df',1.79860544895730471606e+09,1.79860544895927214619e+09,1798605448.96191,12,NULL,'[]','[]',0,1,0,'granted
','{"result":{"values":{"host":"local","outcome":"done","effects":["run in /tmp/opsgate-sample: echo granted"],"warnings":[],"command":"echo granted","exit_code":0,"stdout":"granted\n","stderr":"","path":"/tmp/opsgate-sample"},"shown":"host: local\noutcome: done\neffects:\n- run in /tmp/opsgate-sample: echo granted\nexit_code: 0\nstdout: granted"},"error":null,"notes":[],"undo":null}','scout.exec command=echo granted
On local (destroy, cannot be undone, time limit 30 s):
  run in /tmp/opsgate-sample: echo granted','["scout_write",{"action":"exec","response_format":"json","command":"echo granted"}]');
INSERT INTO "run" VALUES('j141246a1',1.79860544896350264551e+09,'local','scout.exec','running','64601a38560b4e04d4ba6215a7b9013d201c7051625a9fb68eb89fa97d242a3c','','["local"]','["run detached in /tmp/opsgate-sample: sleep 1"]',NULL,NULL,'the grant gfa23f7df',NULL,1.79860544896347618101e+09,NULL,13,NULL,'[]','[{"host": "local", "folder": "/tmp/opsgate-sample/.local/state/opsgate-jobs/1fb46b41d937368d", "command": "sleep 1", "cwd": "/tmp/opsgate-sample", "seconds": 1800}]',0,0,0,'',NULL,'','["scout_write",{"action":"exec","response_format":"json","command":"sleep 1","detach":true}]');
CREATE TABLE undo (
        id TEXT NOT NULL, step INTEGER NOT NULL, at REAL NOT NULL, caller TEXT NOT NULL, action TEXT NOT NULL,
        host TEXT NOT NULL, summary TEXT NOT NULL, kind TEXT NOT NULL, state TEXT NOT NULL, after TEXT,
        used INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (id, step)
    );
INSERT INTO "undo" VALUES('u5673645a.1',0,1.79860544878008937839e+09,'local','scout.edit','local','change /tmp/opsgate-sample/file','scout.files','{"nodes":[{"path":"/tmp/opsgate-sample/file","type":32768,"mode":420,"owner":"0:0","size":2,"mark":"4355a46b19d348dc2f57c046f8ef63d4538ebb936000f3c9ee954a27460dd865","content":"MQo="}],"sudo":false,"written":[{"path":"/tmp/opsgate-sample/file","type":32768,"mode":420,"owner":"0:0","size":2,"mark":"53c234e5e8472b6ac51c1ae1cab3fe06fad053beb8ebfd8977b010655bfdd3c3","content":"Mgo="}],"reload":null}','81a4 0 0 2 53c234e5e8472b6ac51c1ae1cab3fe06fad053beb8ebfd8977b010655bfdd3c3',0);
INSERT INTO "undo" VALUES('u5673645a.2',0,1.79860544886774229998e+09,'local','scout.edit','local','change /tmp/opsgate-sample/file','scout.files','{"nodes":[{"path":"/tmp/opsgate-sample/file","type":32768,"mode":420,"owner":"0:0","size":2,"mark":"53c234e5e8472b6ac51c1ae1cab3fe06fad053beb8ebfd8977b010655bfdd3c3","content":"Mgo="}],"sudo":false,"written":[{"path":"/tmp/opsgate-sample/file","type":32768,"mode":420,"owner":"0:0","size":2,"mark":"1121cfccd5913f0a63fec40a6ffd44ea64f9dc135c66634ba001d10bcf4302a2","content":"Mwo="}],"reload":null}','81a4 0 0 2 1121cfccd5913f0a63fec40a6ffd44ea64f9dc135c66634ba001d10bcf4302a2',0);
CREATE INDEX audit_at ON audit (at);
CREATE INDEX undo_at ON undo (at);
CREATE INDEX run_at ON run (at);
CREATE INDEX run_open ON run (state) WHERE ended IS NULL;
CREATE INDEX run_unsettled ON run (at) WHERE state = 'interrupted' AND NOT settled;
CREATE INDEX run_undelivered ON run (key) WHERE question NOT NULL AND NOT delivered;
CREATE INDEX event_question ON event (detail) WHERE kind = 'asked';
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('event',20);
COMMIT;
PRAGMA user_version = 2;
