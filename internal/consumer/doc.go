// Package consumer is the worker: it reads RAW, assembles partitions in a sink, and
// announces them. docs/architecture.md gives its invariants and why they hold.
//
// The decisions are made in the packages below this one:
//
//   - assembly: what each message of one partition means.
//   - assembler: carrying that out, against the sink and the broker.
//   - dispatch: which partition works next, and what each shard's checkpoint is.
//   - lease: which worker has which shard, and whether it still does.
//
// This package has the goroutines that connect them. It waits, sleeps and draws random
// numbers only through a sched.Scheduler, so package sim can run it whole from a seed.
package consumer
