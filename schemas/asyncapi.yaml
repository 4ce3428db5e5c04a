asyncapi: 3.0.0

info:
  title: sinkworker
  version: "1"
  description: |
    Extractors publish a partition's rows and its end. A worker stores the partition and announces it to loaders.
    The operations are the worker's. docs/protocol.md has the rules for attempts, offsets and rejections.

defaultContentType: application/json

servers:
  local:
    host: 127.0.0.1:4222
    protocol: nats
    description: NATS 2.12.4 or later, with JetStream.

channels:
  rows:
    address: raw.{source}.{customer_id}.{query_name}.{logical_date}.{run_id}.rows
    parameters: &identity
      source: {$ref: "#/components/parameters/source"}
      customer_id: {$ref: "#/components/parameters/customer_id"}
      query_name: {$ref: "#/components/parameters/query_name"}
      logical_date: {$ref: "#/components/parameters/logical_date"}
      run_id: {$ref: "#/components/parameters/run_id"}
    messages:
      rows: {$ref: "#/components/messages/rows"}
  end:
    address: raw.{source}.{customer_id}.{query_name}.{logical_date}.{run_id}.end
    parameters: *identity
    messages:
      end: {$ref: "#/components/messages/end"}
  abort:
    address: raw.{source}.{customer_id}.{query_name}.{logical_date}.{run_id}.abort
    parameters: *identity
    messages:
      abort: {$ref: "#/components/messages/abort"}
  finalized:
    address: partition.finalized.{source}.{customer_id}.{query_name}.{logical_date}.{run_id}
    parameters: *identity
    messages:
      finalized: {$ref: "#/components/messages/finalized"}
  rejected:
    address: partition.rejected.{source}.{customer_id}.{query_name}.{logical_date}.{run_id}
    description: An underscore stands for each invalid part of the identity.
    parameters: *identity
    messages:
      rejected: {$ref: "#/components/messages/rejected"}
  deleted:
    address: partition.deleted.{source}.{customer_id}.{query_name}.{logical_date}.{run_id}
    parameters: *identity
    messages:
      deleted: {$ref: "#/components/messages/deleted"}
  direct:
    address: partition.for.{loader}
    parameters:
      loader: {description: The name of a durable consumer of RAW_EVENTS.}
    messages:
      finalized: {$ref: "#/components/messages/finalized"}
      deleted: {$ref: "#/components/messages/deleted"}
      completed: {$ref: "#/components/messages/completed"}
  planRows:
    address: raw._plan._._._.{run_id}.rows
    description: Each row is a key, with the strings source, customer_id, query_name and logical_date.
    parameters: &run
      run_id: {$ref: "#/components/parameters/run_id"}
    messages:
      rows: {$ref: "#/components/messages/rows"}
  planEnd:
    address: raw._plan._._._.{run_id}.end
    parameters: *run
    messages:
      planEnd: {$ref: "#/components/messages/planEnd"}
  planWithdrawal:
    address: raw._plan._._._.{run_id}.withdraw
    parameters: *run
    messages:
      planWithdrawal: {$ref: "#/components/messages/planWithdrawal"}
  planned:
    address: run.planned.{pipeline}.{run_id}
    parameters: &planned
      pipeline: {$ref: "#/components/parameters/pipeline"}
      run_id: {$ref: "#/components/parameters/run_id"}
    messages:
      planned: {$ref: "#/components/messages/planned"}
  completed:
    address: run.completed.{pipeline}.{run_id}
    parameters: *planned
    messages:
      completed: {$ref: "#/components/messages/completed"}
  withdrawn:
    address: run.withdrawn.{pipeline}.{run_id}
    parameters: *planned
    messages:
      withdrawn: {$ref: "#/components/messages/withdrawn"}
  planRejected:
    address: run.rejected._.{run_id}
    parameters: *run
    messages:
      planRejected: {$ref: "#/components/messages/planRejected"}

operations:
  receiveRows:
    action: receive
    channel: {$ref: "#/channels/rows"}
    summary: Append rows. The reply of the stream RAW means queued.
  receiveEnd:
    action: receive
    channel: {$ref: "#/channels/end"}
    summary: Finalize the partition once its rows run without a gap from 0 to record_count. The verdict is an event.
  receiveAbort:
    action: receive
    channel: {$ref: "#/channels/abort"}
    summary: Drop the unfinalized rows of this attempt and of lower ones.
  sendFinalized:
    action: send
    channel: {$ref: "#/channels/finalized"}
    summary: Announce a durable partition, at least once, through the stream RAW_EVENTS.
  sendRejected:
    action: send
    channel: {$ref: "#/channels/rejected"}
    summary: Report a rejection, at least once, through the stream RAW_EVENTS.
  sendDeleted:
    action: send
    channel: {$ref: "#/channels/deleted"}
    summary: Report that `sinkworker delete` has removed a partition, at least once, through the stream RAW_EVENTS.
  sendDirect:
    action: send
    channel: {$ref: "#/channels/direct"}
    summary: Give one loader an event again, because it has missed it or for `sinkworker announce --to` and `sinkworker loaders retry`.
  receivePlanRows:
    action: receive
    channel: {$ref: "#/channels/planRows"}
    summary: Append keys to a run's plan.
  receivePlanEnd:
    action: receive
    channel: {$ref: "#/channels/planEnd"}
    summary: Store the plan, unless the run has another. The verdict is an event.
  receivePlanWithdrawal:
    action: receive
    channel: {$ref: "#/channels/planWithdrawal"}
    summary: Give the plan up, unless its run is complete.
  sendPlanned:
    action: send
    channel: {$ref: "#/channels/planned"}
    summary: Say that a plan is durable, through the stream RAW_EVENTS.
  sendCompleted:
    action: send
    channel: {$ref: "#/channels/completed"}
    summary: Say that every key of a plan is met, at least once, through the stream RAW_EVENTS.
  sendWithdrawn:
    action: send
    channel: {$ref: "#/channels/withdrawn"}
    summary: Say that a plan is given up, at least once, through the stream RAW_EVENTS.
  sendPlanRejected:
    action: send
    channel: {$ref: "#/channels/planRejected"}
    summary: Report to subscribers that a message of a plan was refused.

components:
  parameters:
    source:
      description: 1 to 128 letters, digits, _ and -, starting with a letter or digit.
      examples: [google_ads]
    customer_id:
      description: 1 to 64 letters, digits and _.
      examples: ["1234567890"]
    query_name:
      description: 1 to 128 letters, digits, _ and -, starting with a letter or digit.
      examples: [campaign_daily]
    logical_date:
      description: A real date, as YYYY-MM-DD.
      examples: ["2024-06-01"]
    run_id:
      description: A real UTC instant with milliseconds. Its dot makes it two tokens of the subject.
      examples: ["2024-06-02T04:05:06.789Z"]
    pipeline:
      description: 1 to 128 letters, digits, _ and -, starting with a letter or digit.
      examples: [nightly]

  messages:
    rows:
      contentType: application/x-ndjson
      headers:
        type: object
        description: Names match in any letter case.
        properties:
          Raw-Attempt: {$ref: "#/components/schemas/attempt"}
          Raw-Offset:
            description: The index, from 0, of the message's first row in the attempt. It makes the message safe to resend.
            type: string
            pattern: ^[0-9]+$
          Content-Encoding: {$ref: "#/components/schemas/encoding"}
          traceparent: {$ref: "#/components/schemas/traceContext"}
          tracestate: {$ref: "#/components/schemas/traceContext"}
        dependencies:
          Raw-Offset: [Raw-Attempt]
      payload:
        description: One or more JSON objects in UTF-8, separated by white space. At most 16 MiB once decompressed.
        type: string
      examples:
        - headers: {Raw-Attempt: "1717301106789", Raw-Offset: "0"}
          payload: |
            {"campaign_name":"Brand"}
            {"campaign_name":"Generic"}
    end:
      headers:
        type: object
        description: Names match in any letter case. With Raw-Attempt an end waits for missing rows.
        properties:
          Raw-Attempt: {$ref: "#/components/schemas/attempt"}
          Content-Encoding: {$ref: "#/components/schemas/encoding"}
          traceparent: {$ref: "#/components/schemas/traceContext"}
          tracestate: {$ref: "#/components/schemas/traceContext"}
      payload: {$ref: ./end.schema.json}
      examples:
        - headers: {Raw-Attempt: "1717301106789"}
          payload: {record_count: 2, schema_version: v1, api_version: v16, query_hash: 9f2c}
    abort:
      description: The body is ignored.
      headers:
        type: object
        properties:
          Raw-Attempt: {$ref: "#/components/schemas/attempt"}
          traceparent: {$ref: "#/components/schemas/traceContext"}
          tracestate: {$ref: "#/components/schemas/traceContext"}
    finalized:
      contentType: application/cloudevents+json
      headers: {$ref: "#/components/schemas/eventHeaders"}
      payload: {$ref: ./partition-finalized.schema.json}
    rejected:
      contentType: application/cloudevents+json
      headers: {$ref: "#/components/schemas/eventHeaders"}
      payload: {$ref: ./partition-rejected.schema.json}
    deleted:
      contentType: application/cloudevents+json
      headers: {$ref: "#/components/schemas/eventHeaders"}
      payload: {$ref: ./partition-deleted.schema.json}
    planEnd:
      headers: {$ref: "#/components/messages/end/headers"}
      payload: {$ref: ./plan-end.schema.json}
    planWithdrawal:
      payload: {$ref: ./plan-withdrawal.schema.json}
    planned:
      contentType: application/cloudevents+json
      headers: {$ref: "#/components/schemas/eventHeaders"}
      payload: {$ref: ./run-planned.schema.json}
    completed:
      contentType: application/cloudevents+json
      headers: {$ref: "#/components/schemas/eventHeaders"}
      payload: {$ref: ./run-completed.schema.json}
    withdrawn:
      contentType: application/cloudevents+json
      headers: {$ref: "#/components/schemas/eventHeaders"}
      payload: {$ref: ./run-withdrawn.schema.json}
    planRejected:
      contentType: application/cloudevents+json
      headers: {$ref: "#/components/schemas/eventHeaders"}
      payload: {$ref: ./run-rejected.schema.json}

  schemas:
    attempt:
      description: From 0, the default, to 2^53-1. A higher attempt discards the unfinalized rows of lower ones.
      type: string
      pattern: ^[0-9]+$
    encoding:
      description: How the body is compressed.
      type: string
      enum: [zstd, gzip]
    traceContext:
      description: W3C trace context.
      type: string
    eventHeaders:
      type: object
      required: [Content-Type]
      properties:
        Content-Type: {type: string, const: application/cloudevents+json}
        Nats-Msg-Id:
          description: The event's id. Events from `sinkworker announce` have none.
          type: string
        traceparent: {$ref: "#/components/schemas/traceContext"}
        tracestate: {$ref: "#/components/schemas/traceContext"}
