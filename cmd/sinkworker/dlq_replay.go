package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/broker"
)

type dlqReplayOptions struct {
	filter      letterFilter
	all, asJSON bool
}

func (a *app) dlqReplayCommand() *cobra.Command {
	var opts dlqReplayOptions
	cmd := &cobra.Command{
		Use:   "replay [SEQUENCE...]",
		Short: "Send dead letters to the workers again",
		Long: `Send dead letters to RAW again, unchanged and in the order in which they were first
sent. Each is removed once RAW has stored it. The first failure stops the replay,
and the same command takes it up again.

Replay helps once the cause is gone, as when a gap has been filled. A message that
is rejected again becomes a new letter, under the sequence printed for it.`,
		Example: "  sinkworker dlq replay --customer-id 1234567890 --reason missing_rows\n  sinkworker dlq replay --all",
		RunE:    a.job(func(ctx context.Context, args []string) error { return a.replayLetters(ctx, opts, args) }),
	}
	opts.filter.addTo(cmd)
	cmd.Flags().BoolVar(&opts.all, "all", false, "replay every letter")
	addJSONFlag(cmd, &opts.asJSON)
	return cmd
}

// replayed is a letter that is back in RAW.
type replayed struct {
	Sequence    uint64 `json:"sequence"`
	NewSequence uint64 `json:"new_sequence"`
	Subject     string `json:"subject"`
}

func (a *app) replayLetters(ctx context.Context, opts dlqReplayOptions, args []string) error {
	named, err := opts.namedSequences(args)
	if err != nil {
		return err
	}
	b, err := a.connect(broker.PrivateInbox)
	if err != nil {
		return err
	}
	sequences, err := a.pickLetters(ctx, b, opts.filter, named)
	if err != nil {
		return err
	}

	sent := a.out.countItems("replaying", int64(len(sequences)))
	defer sent.stop()
	for i, sequence := range sequences {
		if err := ctx.Err(); err != nil {
			return err
		}
		// Ctrl-C must not come between sending a letter and removing it.
		r, err := replay(context.WithoutCancel(ctx), b, sequence)
		if err != nil {
			return fmt.Errorf("stopped after %d of %s: %w", i, plural(len(sequences), "letter"), err)
		}
		sent.done.Add(1)
		if err := a.out.result(opts.asJSON, r, fmt.Sprintf("%d  replayed as %d  %s", r.Sequence, r.NewSequence, r.Subject)); err != nil {
			return err
		}
	}
	sent.stop()
	if len(sequences) == 0 {
		a.out.note("No dead letters to replay.")
	} else {
		a.out.note("Replayed %s. Any that is rejected again returns to `sinkworker dlq ls` under its new sequence.", plural(len(sequences), "letter"))
	}
	return nil
}

// namedSequences checks that letters are picked in exactly one way.
func (o dlqReplayOptions) namedSequences(args []string) ([]uint64, error) {
	switch named, filtered := len(args) > 0, o.filter != (letterFilter{}); {
	case !named && !filtered && !o.all:
		return nil, misuse("say which letters to replay: sequences, flags such as --reason, or --all")
	case named && (filtered || o.all), filtered && o.all:
		return nil, misuse("pick the letters in one way only: sequences, flags such as --reason, or --all")
	}
	var sequences []uint64
	for _, arg := range args {
		sequence, err := parseSequence(arg)
		if err != nil {
			return nil, err
		}
		sequences = append(sequences, sequence)
	}
	return sequences, nil
}

// pickLetters settles the whole list before anything is sent. So a mistyped sequence
// sends nothing, and a letter that is rejected again is not sent twice. The order is
// RAW's, which differs from that of rejection when messages waited.
func (a *app) pickLetters(ctx context.Context, b *broker.Broker, filter letterFilter, named []uint64) ([]uint64, error) {
	for _, sequence := range named {
		if _, err := fetchLetter(ctx, b, sequence); err != nil {
			return nil, err
		}
	}
	sequences := named
	if len(named) == 0 {
		seen := a.out.countItems("listing", unknownTotal)
		defer seen.stop()
		for summary, err := range filter.summaries(ctx, b, seen) {
			if err != nil {
				return nil, err
			}
			sequences = append(sequences, summary.Sequence)
		}
	}
	slices.Sort(sequences)
	return slices.Compact(sequences), nil
}

// replay leaves the message in RAW, in RAW_DLQ or in both, whatever fails.
func replay(ctx context.Context, b *broker.Broker, sequence uint64) (replayed, error) {
	letter, err := fetchLetter(ctx, b, sequence)
	if err != nil {
		return replayed{}, err
	}
	stored, err := b.Replay(ctx, letter)
	if err != nil {
		return replayed{}, fmt.Errorf("%s did not acknowledge letter %d, which is kept: %w", broker.RawStream, sequence, err)
	}
	if err := b.DeleteDeadLetter(ctx, sequence); err != nil {
		return replayed{}, fmt.Errorf("letter %d was sent, but not removed: %w", sequence, err)
	}
	return replayed{sequence, stored, letter.Subject}, nil
}
