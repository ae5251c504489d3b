"""Cache-aside callers of one key, on redis-py's default pool. See stampede_test.go.

Usage: herd.py REDIS_URL KEY CALLERS LOCKING THINK_MS REBUILD_MS
"""

import os
import random
import sys
import threading
import time
import traceback

import redis

url, key, callers, locking, think_ms, rebuild_ms = sys.argv[1:]
client = redis.Redis.from_url(url)
mutex = threading.Lock()


def say(word):
    os.write(1, f"{word}\n".encode())


def rebuild():
    say("begin")
    time.sleep(int(rebuild_ms) / 1000)
    client.set(key, "v", ex=3600)
    say("end")


def rebuild_if_missing():
    if client.get(key) is None:
        rebuild()


def fetch():
    while client.get(key) is None:
        if locking == "none":
            return rebuild()
        if locking == "mutex":
            with mutex:
                return rebuild_if_missing()
        if client.set("lock:" + key, 1, nx=True, ex=60):
            rebuild_if_missing()
            return client.delete("lock:" + key)
        time.sleep(0.02)


def call():
    try:
        fetch()
        say("ready")
        while True:
            fetch()
            if int(think_ms):
                time.sleep(random.uniform(0, 2 * int(think_ms)) / 1000)
    except Exception:
        traceback.print_exc()
        os._exit(1)


for _ in range(int(callers)):
    threading.Thread(target=call, daemon=True).start()
sys.stdin.read()
os._exit(0)
