// Cache-aside callers of one key, on one ioredis connection. See stampede_test.go.
// Usage: node herd.mjs REDIS_URL KEY CALLERS LOCKING THINK_MS REBUILD_MS
import { setTimeout as sleep } from "node:timers/promises";
import Redis from "ioredis";

const [url, key, callers, locking, thinkMs, rebuildMs] = process.argv.slice(2);
const client = new Redis(url);
let mutex = Promise.resolve();

async function rebuild() {
  console.log("begin");
  await sleep(Number(rebuildMs));
  await client.set(key, "v", "EX", 3600);
  console.log("end");
}

async function rebuildIfMissing() {
  if ((await client.get(key)) === null) {
    await rebuild();
  }
}

async function fetchValue() {
  while ((await client.get(key)) === null) {
    if (locking === "none") {
      return rebuild();
    }
    if (locking === "mutex") {
      return (mutex = mutex.then(rebuildIfMissing));
    }
    if (await client.set(`lock:${key}`, 1, "EX", 60, "NX")) {
      await rebuildIfMissing();
      return client.del(`lock:${key}`);
    }
    await sleep(20);
  }
}

async function call() {
  await fetchValue();
  console.log("ready");
  for (;;) {
    await fetchValue();
    if (thinkMs > 0) {
      await sleep(Math.random() * 2 * thinkMs);
    }
  }
}

for (let i = 0; i < callers; i++) {
  call();
}
process.stdin.on("end", () => process.exit(0)).resume();
