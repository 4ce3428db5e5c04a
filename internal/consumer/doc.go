// Package consumer is the worker: it reads RAW, assembles partitions in a sink,
// and announces them. docs/architecture.md gives its invariants and why they hold.
//
// From the inside out:
//
//   - An assembly decides what each message of one partition means. It does no
//     I/O and has no clock.
//   - An assembler carries those decisions out, in stream order.
//   - The table hands each partition's messages to its assembler, runs assemblers
//     concurrently within a budget, and knows how far each shard is durable.
//   - A lease makes a shard this worker's, commits its checkpoint, and confirms
//     the assemblers' actions.
//   - The reader fills the table, the fleet shares the shards with other workers,
//     and the keeper watches and trims the stream.
package consumer
