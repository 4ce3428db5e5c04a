package bench

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/loadtest/check"
)

// realistic is a run as the clients send it. Sixteen extractors each send one partition after
// another, in compressed batches of nested rows, and take turns message by message.
func realistic(count int) load {
	const extractors = 16
	partitions, random := make([]check.Partition, count), rand.New(rand.NewPCG(1, 1))
	for n := range partitions {
		var rows int
		switch {
		case n%20 == 0:
			rows = 2000 + random.IntN(8000)
		case n%20 <= 5:
			rows = 50 + random.IntN(1950)
		default:
			rows = 1 + random.IntN(49)
		}
		partitions[n] = nthPartition(n, rows)
		partitions[n].Report.Nested = true
	}
	return load{
		about: fmt.Sprintf("%s partitions of 1 to 10,000 nested rows, with zstd, %d at a time", comma(count), extractors),
		Sent:  check.Sent{Partitions: partitions},
		messages: func(yield func(*nats.Msg) bool) {
			encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest)) // The option is valid.
			unsent := make([][]*nats.Msg, extractors)
			for waiting, busy := partitions, true; busy; {
				busy = false
				for i := range unsent {
					if len(unsent[i]) == 0 && len(waiting) > 0 {
						unsent[i], waiting = compressed(encoder, waiting[0]), waiting[1:]
					}
					if len(unsent[i]) == 0 {
						continue
					}
					if !yield(unsent[i][0]) {
						return
					}
					unsent[i], busy = unsent[i][1:], true
				}
			}
		},
	}
}

// compressed returns the messages of p.
func compressed(encoder *zstd.Encoder, p check.Partition) []*nats.Msg {
	const perMessage = 400 // About the half megabyte at which the clients send.
	messages := slices.Collect(rowsOf([]check.Partition{p}, perMessage))
	for _, msg := range messages {
		msg.Data = encoder.EncodeAll(msg.Data, nil)
		msg.Header.Set("Content-Encoding", "zstd")
	}
	return append(messages, endOf(p))
}
