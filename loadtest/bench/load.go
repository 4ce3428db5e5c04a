package bench

import (
	"context"
	"fmt"
	"iter"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/loadtest/check"
	"github.com/sinkworker/sinkworker/loadtest/gaql"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// load is messages to send, and what must come of them.
type load struct {
	about    string
	messages iter.Seq[*nats.Msg]
	check.Sent
}

func (l load) rows() (rows int) {
	for _, p := range l.Partitions {
		rows += p.Report.Rows
	}
	return rows
}

// events returns how many events the load ends in.
func (l load) events() int { return len(l.Partitions) + len(l.Excuses) }

func nthPartition(n, rows int) check.Partition {
	const firstCampaignID = 20_000_000_000
	return check.Partition{
		Attempt: wire.Attempt{ID: wire.NthID(n), Number: 1},
		Report:  gaql.Report{Seed: firstCampaignID + uint64(n), Rows: rows},
	}
}

func newPartitions(count, rows int) []check.Partition {
	partitions := make([]check.Partition, count)
	for n := range partitions {
		partitions[n] = nthPartition(n, rows)
	}
	return partitions
}

// batchRows is how many rows a message holds, where a load does not say.
const batchRows = 500

// interleaved has the partitions take turns, message by message, so that all are
// open until the ends come.
func interleaved(count, rows, perMessage int) load {
	partitions := newPartitions(count, rows)
	return load{
		about:    fmt.Sprintf("%s interleaved partitions of %s rows, %d a message", comma(count), comma(rows), min(rows, perMessage)),
		messages: concat(rowsOf(partitions, perMessage), endsOf(partitions)),
		Sent:     check.Sent{Partitions: partitions},
	}
}

const smallRows = 20

// small sends each partition as one message of rows and its end.
func small(count int) load {
	partitions := newPartitions(count, smallRows)
	var each []iter.Seq[*nats.Msg]
	for _, p := range partitions {
		each = append(each, whole(p))
	}
	return load{
		about:    fmt.Sprintf("%s partitions of %d rows", comma(count), smallRows),
		messages: concat(each...),
		Sent:     check.Sent{Partitions: partitions},
	}
}

func whole(p check.Partition) iter.Seq[*nats.Msg] {
	return concat(rowsOf([]check.Partition{p}, batchRows), endsOf([]check.Partition{p}))
}

// rowsOf yields the numbered rows of partitions of one size.
func rowsOf(partitions []check.Partition, perMessage int) iter.Seq[*nats.Msg] {
	return func(yield func(*nats.Msg) bool) {
		rows := partitions[0].Report.Rows
		for from := 0; from < rows; from += perMessage {
			for _, p := range partitions {
				if !yield(p.Attempt.RowsAt(from, p.Report.Append(nil, from, min(from+perMessage, rows)))) {
					return
				}
			}
		}
	}
}

func endsOf(partitions []check.Partition) iter.Seq[*nats.Msg] {
	return func(yield func(*nats.Msg) bool) {
		for _, p := range partitions {
			if !yield(endOf(p)) {
				return
			}
		}
	}
}

func endOf(p check.Partition) *nats.Msg {
	digest, _ := p.Report.Digest()
	return p.Attempt.End(p.Report.Rows, digest)
}

func concat(parts ...iter.Seq[*nats.Msg]) iter.Seq[*nats.Msg] {
	return func(yield func(*nats.Msg) bool) {
		for _, part := range parts {
			for msg := range part {
				if !yield(msg) {
					return
				}
			}
		}
	}
}

// publish returns nil once the broker has acknowledged every message. It keeps a
// bounded number of bytes in flight.
func publish(ctx context.Context, js jetstream.JetStream, messages iter.Seq[*nats.Msg]) error {
	const maxMessages, maxBytes = 2000, 8 << 20
	var inFlight []jetstream.PubAckFuture
	var bytes int
	awaitOldest := func() error {
		oldest := inFlight[0]
		inFlight, bytes = inFlight[1:], bytes-len(oldest.Msg().Data)
		select {
		case <-oldest.Ok():
			return nil
		case err := <-oldest.Err():
			return fmt.Errorf("publish %s: %w", oldest.Msg().Subject, err)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	for msg := range messages {
		ack, err := js.PublishMsgAsync(msg)
		if err != nil {
			return fmt.Errorf("publish %s: %w", msg.Subject, err)
		}
		inFlight, bytes = append(inFlight, ack), bytes+len(msg.Data)
		for len(inFlight) > maxMessages || bytes > maxBytes {
			if err := awaitOldest(); err != nil {
				return err
			}
		}
	}
	for len(inFlight) > 0 {
		if err := awaitOldest(); err != nil {
			return err
		}
	}
	return nil
}
