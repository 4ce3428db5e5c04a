package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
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
	raw, err := d.Broker.Raw(ctx)
	if err != nil {
		return err
	}
	doomed, ended := b.where(isDoomed), b.where(func(v *victim) bool { return isDoomed(v) || v.Gone })
	if raw.Full { // Aborts will have to wait.
		if _, err = d.findBusy(ctx, ended); err == nil {
			err = d.freeRoom(ctx, ended)
		}
	}
	if err == nil {
		err = d.tellOwners(ctx, doomed, raw.Shards)
	}
	if err != nil {
		return err
	}
	for _, v := range ended {
		v.tangled = v.tangled || raw.Full // A retry may have got into RAW before the abort.
	}
	busy, err := d.findBusy(ctx, ended)
	if err != nil || len(busy) == 0 {
		return err
	}
	if err := d.freeRoom(ctx, ended); err != nil {
		return err
	}
	return d.dropMessages(ctx, busy)
}

// freeRoom removes the files that no worker is at. It comes before any wait for workers, who may
// be held up by the very disk that the deletion is to free.
func (d *deletion) freeRoom(ctx context.Context, b batch) error {
	return d.removeFiles(ctx, b.where(func(v *victim) bool { return !v.tangled }))
}

// findBusy returns the victims that have messages on the way. Those, and the staged ones, are tangled.
func (d *deletion) findBusy(ctx context.Context, b batch) (batch, error) {
	// Messages move from RAW to the parked ones and to staging, so it looks in that order.
	sending, err := d.Broker.Sending(ctx, d.Selection.Selector)
	if err != nil {
		return nil, err
	}
	parked, err := iterate.Collect(iterate.OneByOne(parking.List(ctx, d.Sink.Store), func(log *parking.Log) (partition.ID, error) { return log.Describe().ID, nil }))
	if err != nil {
		return nil, err
	}
	staged, err := d.Sink.WithStaging(ctx, d.Selection.Selector)
	if err != nil {
		return nil, err
	}
	isBusy, isStaged := setOf(append(sending, parked...)), setOf(staged)
	for _, v := range b {
		v.tangled = v.tangled || isBusy[v.ID] || isStaged[v.ID]
	}
	return b.where(func(v *victim) bool { return isBusy[v.ID] }), nil
}

func setOf(ids []partition.ID) map[partition.ID]bool {
	set := make(map[partition.ID]bool, len(ids))
	for _, id := range ids {
		set[id] = true
	}
	return set
}

// tellOwners sends each shard one abort. A partition that a worker may have open gets its own.
func (d *deletion) tellOwners(ctx context.Context, b batch, shards int) error {
	told := map[int]bool{}
	messengers := b.where(func(v *victim) bool {
		shard := broker.ShardOf(events.Subject(v.ID, events.Abort), shards)
		isFirst := !told[shard]
		told[shard] = true
		return isFirst || v.tangled || v.DeadLetters > 0
	})
	_, err := d.abort(ctx, messengers)
	return err
}

// abort returns the sequence of each partition's abort.
func (d *deletion) abort(ctx context.Context, b batch) (map[partition.ID]uint64, error) {
	var mu sync.Mutex
	sequences := map[partition.ID]uint64{}
	return sequences, b.each(ctx, func(ctx context.Context, v *victim) error {
		sequence, err := d.abortOne(ctx, v.ID)
		mu.Lock()
		defer mu.Unlock()
		sequences[v.ID] = sequence
		return err
	})
}

// abortOne waits for room in RAW for as long as a worker is running. Without one no abort is
// needed, and it returns the sequence that the next message will have.
func (s System) abortOne(ctx context.Context, id partition.ID) (sequence uint64, _ error) {
	err := awaitWorkers(ctx, func(ctx context.Context) (due bool, err error) {
		if sequence, err = s.Broker.AbortAll(ctx, id); err != nil || sequence > 0 {
			return false, err
		}
		raw, err := s.Broker.Raw(ctx)
		if sequence = raw.Last + 1; err != nil {
			return false, err
		}
		return status.AnyWorkerLive(ctx, s.Broker)
	})
	return sequence, err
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
	if err := d.awaitHandled(ctx, maps.Values(aborts)); err != nil || d.purpose == pruning {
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

// awaitHandled waits until some messages of RAW have had their effect, or no worker is running.
func (s System) awaitHandled(ctx context.Context, sequences iter.Seq[uint64]) error {
	left := slices.Collect(sequences)
	return awaitWorkers(ctx, func(ctx context.Context) (bool, error) {
		for ; len(left) > 0; left = left[1:] {
			if handled, err := s.Broker.Handled(ctx, left[0]); err != nil {
				return false, err
			} else if !handled {
				return status.AnyWorkerLive(ctx, s.Broker)
			}
		}
		return false, nil
	})
}

// awaitWorkers waits for as long as they have something left to do. They may finalize a partition
// until then, so the wait outlasts a restart of the broker.
func awaitWorkers(ctx context.Context, isDue func(context.Context) (bool, error)) error {
	const patience = 3 * time.Minute
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errors.New("the workers have not caught up with "+broker.RawStream+"; see `sinkworker status`, and run this again"))
	defer cancel()
	for {
		var due bool
		err := retry.Policy{Tries: 15}.Do(ctx, func() (err error) {
			due, err = isDue(ctx)
			return err
		})
		if err == nil && due {
			err = sched.Sleep(ctx, sched.System{}, 100*time.Millisecond)
		}
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		} else if !due {
			return nil
		}
	}
}
