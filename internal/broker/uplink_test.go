package broker

import (
	"fmt"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func TestEachOfManyWritersLearnsWhereItsOwnMessageIsOrThatItWasRefused(t *testing.T) {
	for name, test := range map[string]struct {
		edit            func(*jetstream.StreamConfig)
		stored, batched bool
	}{
		"in batches":       {func(*jetstream.StreamConfig) {}, true, true},
		"batches are off":  {func(cfg *jetstream.StreamConfig) { cfg.AllowAtomicPublish = false }, true, false},
		"the stream fills": {func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = 2 }, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, _ := start(t)
			info, err := b.streamInfo(t.Context(), RawStream)
			must(t, err)
			test.edit(&info.Config)
			stream, err := b.js.UpdateStream(t.Context(), info.Config)
			must(t, err)

			uplink, sequences := NewUplink(b.js), make([]uint64, 300)
			var writers sync.WaitGroup
			for i := range sequences {
				writers.Go(func() {
					msg := nats.NewMsg(fmt.Sprintf("raw.ads.%d.daily.2024-06-01.2024-06-02T04:05:06.789Z.rows", i))
					msg.Data = fmt.Append(nil, i)
					var err error
					if sequences[i], err = uplink.Publish(t.Context(), msg); err != nil && (test.stored || !HasCode(err, codeStreamFull)) {
						t.Error(err)
					}
				})
			}
			writers.Wait()

			var acknowledged uint64
			var batched bool
			for i, sequence := range sequences {
				if sequence == 0 {
					continue
				}
				msg, err := stream.GetMsg(t.Context(), sequence)
				must(t, err)
				if string(msg.Data) != fmt.Sprint(i) || msg.Subject[:6] != "shard." {
					t.Errorf("writer %d was told of %s on %s", i, msg.Data, msg.Subject)
				}
				acknowledged++
				batched = batched || msg.Header.Get("Nats-Batch-Id") != ""
			}
			info, err = stream.Info(t.Context())
			must(t, err)
			if info.State.Msgs != acknowledged || batched != test.batched {
				t.Errorf("%d are stored and %d acknowledged; batched: %t", info.State.Msgs, acknowledged, batched)
			}
		})
	}
}
