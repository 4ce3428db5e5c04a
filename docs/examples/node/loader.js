// Adds up the clicks of each finalized partition, until Ctrl-C.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { AckPolicy, jetstreamManager } from "@nats-io/jetstream";
import { connectBroker } from "./broker.js";

/** Yields a partition's rows from either back end, and throws if their count or digest is wrong. */
async function* rows(path) {
  const cat = spawn("sinkworker", ["cat", path], { stdio: ["ignore", "pipe", "inherit"] });
  try {
    await once(cat, "spawn");
    const closed = once(cat, "close");
    for await (const line of createInterface({ input: cat.stdout })) yield JSON.parse(line);
    const [status] = await closed;
    if (status !== 0) throw new Error(`could not read ${path}`);
  } finally {
    cat.kill();
  }
}

/** May be called again for a partition that it has loaded. */
async function load({ path }) {
  let clicks = 0;
  for await (const row of rows(path)) clicks += row.clicks;
  // The count and the digest have been checked by now, so this is where to commit.
  console.log(`loaded ${clicks} clicks from ${path}`);
}

const nc = await connectBroker();
const manager = await jetstreamManager(nc);
// Replicas that use one name share the events. A consumer that exists is used as it is,
// since `sinkworker announce --to` adds to its filters; the metadata says so.
const name = "node-loader";
await manager.consumers.info("RAW_EVENTS", name).catch(() =>
  manager.consumers.add("RAW_EVENTS", {
    durable_name: name,
    filter_subject: "partition.finalized.*.*.campaign_daily.>",
    ack_policy: AckPolicy.Explicit,
    metadata: { "sinkworker.loader": "1" },
  }),
);
const consumer = await manager.jetstream().consumers.get("RAW_EVENTS", name);

// It asks for one event at a time, so that none waits here while its time runs out.
for (;;) {
  const msg = await consumer.next().catch(async (error) => {
    if (nc.isClosed()) throw error;
    console.error(`retrying: ${error.message}`);
    await sleep(1000);
  });
  if (!msg) continue;
  const keepAlive = setInterval(() => msg.working(), 10_000);
  try {
    await load(msg.json().data);
    msg.ack();
  } catch (error) {
    console.error(`retrying ${msg.subject} later: ${error.message}`);
    msg.nak(Math.min(1000 * 2 ** msg.info.deliveryCount, 300_000));
  } finally {
    clearInterval(keepAlive);
  }
}
