"""The most round trips that each action may wait for, in the call that calls.py gives it.

That is on an open connection, after a pause, and for a change from its plan to its answer. The lab's zfs-fuse needs
root and lacks an option, so its actions take more than on OpenZFS. An action that asks until something has ended,
or that looks closer at what else is on the host, has room for that.
"""

_BY_GROUP = {
    "flux.backup": "create 14, list 1, prune 6, restore 52, verify 24",
    "flux.compose": "build 6, config 2, deploy 27, down 9, list 1, logs 2, move 1, outdated 5, pull 6, recreate 8, "
    "refresh 2, restart 7, rollback 1, start 11, status 1, stop 8, up 7, update 8",
    "flux.container": "exec 10, inspect 2, list 1, logs 2, outdated 5, pause 8, pull 8, recreate 30, remove 6, "
    "restart 6, resume 4, search 1, signal 4, start 10, stats 4, stop 9, top 3, update 6",
    "flux.docker": "build 4, df 3, images 2, info 1, networks 2, prune 3, pull 6, rmi 2, volumes 2",
    "flux.host": "doctor 4, info 1, mounts 2, network 1, ports 2, resources 2, services 1, status 2, updates 2, "
    "uptime 1, firewall 3, reboot 5, schedules 1, upgrade 3, wake 1",
    "flux.service": "disable 1, enable 5, reload 4, restart 6, start 8, status 2, stop 5",
    "hug.analyze": "activity 2, co_changes 2, deps 3, expert 2, stats 2",
    "hug.branch": "abort 19, continue 18, create 16, delete 12, list 2, merge 15, rebase 15, rename 12, switch 16",
    "hug.cli": "run 1",
    "hug.file": "blame 5, contributors 3, grep 3, history 3, list 2, read 4",
    "hug.h": "back 15, bisect 14, files 4, move 14, pick 18, revert 21, rewind 14, reword 19, rollback 16, squash 15, "
    "steps 5, undo 16",
    "hug.remote": "delete 15, fetch 16, list 3, pull 26, push 18",
    "hug.repo": "clone 8, diff 2, init 5, list 4, log 2, lost 4, reflog 3, search 3, show 6, status 2",
    "hug.stash": "apply 15, drop 12, list 2, pop 18, push 18",
    "hug.submodule": "list 5, update 15",
    "hug.tag": "create 11, delete 11, list 2",
    "hug.w": "commit 14, conflicts 4, discard 12, get 15, purge 13, resolve 20, stage 11, unstage 9, "
    "untrack 10, unwip 26, wip 20, wipe 13, zap 16",
    "hug.worktree": "create 13, delete 18, list 6",
    "scout": "beam 11, delta 3, df 2, du 2, edit 6, emit 2, exec 2, find 3, nodes 0, peek 1, probe 4, ps 2, "
    "changes 4, map 4, remove 8, triage 4, write 6",
    "scout.logs": "auth 3, dmesg 2, journal 2, syslog 3, timeline 4",
    "scout.zfs": "datasets 4, delete_snapshot 9, pools 6, rollback 12, scrub 17, snapshot 13, snapshots 4",
    "uv.cache": "clean 3, info 1, prune 3",
    "uv.deps": "add 27, audit 9, list 2, outdated 3, remove 29, tree 3, upgrade 25, why 3",
    "uv.env": "create 3, diagnose 3, repair 3",
    "uv.pip": "check 3, compile 7, install 10, list 2, show 3, uninstall 9",
    "uv.project": "build 4, export 14, info 2, init 5, lock 8, run 5, set_version 21, sync 4",
    "uv.python": "install 3, list 1, pin 17, uninstall 1",
    "uv.self": "update 1, version 2",
    "uv.tool": "install 6, list 1, run 3, uninstall 6, upgrade 7",
}

BUDGETS = {
    f"{group}.{name}": int(count)
    for group, entries in _BY_GROUP.items()
    for name, count in map(str.split, entries.split(","))
}
