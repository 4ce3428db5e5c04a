package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/retry"
)

func (a *app) initCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init",
		Short: "Create the JetStream assets and exit",
		Long: `Create the streams RAW, RAW_EVENTS and RAW_DLQ and the bucket RAW_STATE if they
are missing, so that extractors can publish before any worker runs. Assets that
exist are checked and left as they are.`,
		Example: "  NATS_URL=nats://127.0.0.1:4222 NATS_REPLICAS=3 sinkworker init",
		Args:    cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error {
			b, err := a.connectAsWorker()
			if err != nil {
				return err
			}
			raw, err := a.ensureAssets(ctx, b)
			if err != nil {
				return err
			}
			return a.out.line("%s (%d shards), %s, %s and %s are ready.",
				broker.RawStream, raw.Shards, broker.EventsStream, broker.DeadLettersStream, broker.StateBucket)
		}),
	}
}

// ensureAssets allows a cluster that has only just started the time to elect a leader.
func (a *app) ensureAssets(ctx context.Context, b *broker.Broker) (raw broker.Raw, err error) {
	giveUp := time.Now().Add(20 * time.Second)
	err = retry.Policy{Longest: 250 * time.Millisecond}.Do(ctx, func() error {
		raw, err = b.Ensure(ctx, a.cfg.Assets())
		if time.Now().After(giveUp) {
			return retry.Final(err)
		}
		return err
	})
	return raw, err
}
