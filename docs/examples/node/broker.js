import { connect } from "@nats-io/transport-node";

/** Connects to the broker that the environment names, and reconnects for ever. */
export function connectBroker() {
  const { NATS_URL, NATS_USER, NATS_PASSWORD } = process.env;
  return connect({ servers: NATS_URL?.split(","), user: NATS_USER, pass: NATS_PASSWORD, maxReconnectAttempts: -1 });
}
