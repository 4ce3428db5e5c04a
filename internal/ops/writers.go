package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/history"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/status"
)

// This file is how a deletion deals with workers. Its endings stop any that takes a shard later.
// A shard's present owner looks for them when it reads an abort, which leaves the messages that
// were sent before that.

// stopWriters returns once no worker can finalize a doomed partition. It finds out which are tangled.
func (d *deletion) stopWriters(ctx context.Context, b batch) error {
	if err := d.tellOwners(ctx, b.where(isDoomed)); err != nil {
		return err
	}
	// Messages move from RAW to the parked ones and to staging, so it looks in that order.
	sending, err := d.Broker.Sending(ctx, d.Selection.Selector)
	if err != nil {
		return err
	}
	parked, err := iterate.Collect(iterate.OneByOne(parking.List(ctx, d.Sink.Store), func(log *parking.Log) (partition.ID, error) { return log.Describe().ID, nil }))
	if err != nil {
		return err
	}
	staged, err := d.Sink.WithStaging(ctx, d.Selection.Selector)
	if err != nil {
		return err
	}
	isBusy, isStaged := setOf(append(sending, parked...)), setOf(staged)
	ended := b.where(func(v *victim) bool { return isDoomed(v) || v.Gone })
	for _, v := range ended {
		v.tangled = v.tangled || isBusy[v.ID] || isStaged[v.ID]
	}
	return d.dropMessages(ctx, ended.where(func(v *victim) bool { return isBusy[v.ID] }))
}

func setOf(ids []partition.ID) map[partition.ID]bool {
	set := make(map[partition.ID]bool, len(ids))
	for _, id := range ids {
		set[id] = true
	}
	return set
}

// tellOwners sends each shard one abort. A partition that a worker may have open gets its own.
func (d *deletion) tellOwners(ctx context.Context, b batch) error {
	raw, err := d.Broker.Raw(ctx)
	if err != nil {
		return err
	}
	told := map[int]bool{}
	messengers := b.where(func(v *victim) bool {
		shard := broker.ShardOf(events.Subject(v.ID, events.Abort), raw.Shards)
		isFirst := !told[shard]
		told[shard] = true
		return isFirst || v.tangled || v.DeadLetters > 0
	})
	_, err = d.abort(ctx, messengers)
	return err
}

// abort returns the sequence of each partition's abort.
func (d *deletion) abort(ctx context.Context, b batch) (map[partition.ID]uint64, error) {
	var mu sync.Mutex
	sequences := map[partition.ID]uint64{}
	return sequences, b.each(ctx, func(ctx context.Context, v *victim) error {
		sequence, err := d.Broker.AbortAll(ctx, v.ID)
		mu.Lock()
		defer mu.Unlock()
		sequences[v.ID] = sequence
		return err
	})
}

// dropMessages waits until workers are done with the partitions' messages. An erasure then
// removes those from RAW, which no one trims while workers are stopped.
func (d *deletion) dropMessages(ctx context.Context, b batch) error {
	if len(b) == 0 {
		return nil
	}
	aborts, err := d.abort(ctx, b)
	if err != nil {
		return err
	}
	if d.Note != nil {
		d.Note(fmt.Sprintf("Waiting until no worker can finalize %s with messages on the way. That takes until the workers' next checkpoint.", english.Plural(len(b), "partition", "")))
	}
	if err := d.awaitAll(ctx, aborts); err != nil || d.purpose == pruning {
		return err
	}
	if err := d.checkHistory(ctx); err != nil {
		return err
	}
	return b.each(ctx, func(ctx context.Context, v *victim) error { return d.Broker.PurgePartition(ctx, v.ID, aborts[v.ID]) })
}

// checkHistory fails if RAW has gone back in time, since a purge could take the very message
// that shows workers so.
func (s System) checkHistory(ctx context.Context) error {
	marks, err := history.List(ctx, s.Sink.Store)
	if err != nil || len(marks) == 0 {
		return err
	}
	mark := marks[len(marks)-1].Mark
	msg, err := s.Broker.Message(ctx, mark.Sequence)
	switch {
	case errors.Is(err, broker.ErrNoMessage):
		return nil
	case err == nil && !msg.Time.Equal(mark.Time):
		return fmt.Errorf("stream %s has gone back in time; run sinkworker recover first", broker.RawStream)
	}
	return err
}

func (s System) awaitAll(ctx context.Context, sequences map[partition.ID]uint64) error {
	const patience = 3 * time.Minute
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errors.New("the workers have not caught up with the partitions' messages; see `sinkworker status`, and run this again"))
	defer cancel()
	for _, sequence := range sequences {
		if err := s.awaitHandled(ctx, sequence); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	return nil
}

// awaitHandled waits until a message of RAW has had its effect, or no worker is running. A worker
// may finalize the partition until then, so the wait outlasts a restart of the broker.
func (s System) awaitHandled(ctx context.Context, sequence uint64) error {
	for {
		var due bool
		err := retry.Policy{Tries: 15}.Do(ctx, func() (err error) {
			due, err = s.isDue(ctx, sequence)
			return err
		})
		if err != nil || !due {
			return err
		}
		if err := sched.Sleep(ctx, sched.System{}, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

// isDue reports whether a running worker has yet to handle a message of RAW.
func (s System) isDue(ctx context.Context, sequence uint64) (bool, error) {
	if handled, err := s.Broker.Handled(ctx, sequence); err != nil || handled {
		return false, err
	}
	return status.AnyWorkerLive(ctx, s.Broker)
}
