package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel/propagation"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/intake"
	"github.com/sinkworker/sinkworker/internal/partition"
)

type publishOptions struct {
	metadata       metadataFlags
	rowsAt, exec   string
	timeout        time.Duration
	noWait, asJSON bool
}

func (a *app) publishCommand() *cobra.Command {
	var opts publishOptions
	cmd := &cobra.Command{
		Use:   "publish [FILE]",
		Short: "Send a file or a command's output as one partition",
		Long: `Send the rows of FILE, of standard input or of the command in --exec as one partition.
Wait for a worker's verdict, and print the partition's path.

The input may hold JSON Lines, pretty-printed objects or a JSON array, in UTF-8 or
UTF-16, plain or compressed with gzip or zstd. An empty partition is [], or has a
record_count of 0. If the input is broken or blank, if the command fails, or on Ctrl-C
before all is queued, the attempt is aborted. Sending the same rows under the same run ID
again succeeds.

With --rows-at, each object is a batch or a page of an API's reply, and that field
holds its rows. A reply that is an error, or lacks pages, is refused.

Flags override the fields of --metadata, which may be a stored metadata.json. Its
record_count and payload_sha256, if it has them, must match the rows.`,
		Example: `  sinkworker publish rows.jsonl --customer-id 123-456-7890 \
    --query-name campaign_daily --logical-date 2024-06-01 --run-id now \
    --api-version v16 --query-hash 9f2c
  sinkworker publish --exec './extract 2024-06-01' --metadata metadata.json
  sinkworker publish search-stream.json --rows-at results --metadata metadata.json`,
		Args: cobra.MaximumNArgs(1),
		RunE: a.action(func(ctx context.Context, args []string) error { return a.publish(ctx, opts, args) }),
	}
	opts.metadata.addTo(cmd)
	cmd.Flags().StringVar(&opts.exec, "exec", "", "send the output of this shell `COMMAND`, and abort unless it succeeds")
	cmd.Flags().StringVar(&opts.rowsAt, "rows-at", "", "the `FIELD` of each object that holds the rows: results, for Google Ads' searchStream")
	addDurationFlag(cmd, &opts.timeout, "timeout", 5*time.Minute, "longest wait for the broker or the verdict; 0 for no limit")
	cmd.Flags().BoolVar(&opts.noWait, "no-wait", false, "exit once the partition is queued")
	addJSONFlag(cmd, &opts.asJSON)
	return cmd
}

func (a *app) publish(ctx context.Context, opts publishOptions, args []string) error {
	meta, err := opts.metadata.describe()
	if err != nil {
		return usageError{err}
	}
	if opts.exec != "" && len(args) > 0 {
		return misuse("--exec and %s both give the rows; give one of them, with the whole command in quotes", partition.Quote(args[0]))
	}
	b, c, err := a.connectAsExtractor()
	if err != nil {
		return err
	}
	in, err := openInput(opts.exec, args)
	if err != nil {
		return err
	}
	defer in.Close()
	attempt, err := intake.Begin(callersTrace(ctx), c, meta.ID, opts.timeout)
	if err != nil {
		return err
	}

	p := publication{publishOptions: opts, out: a.out, broker: b, attempt: attempt}
	if err := p.sendRows(ctx, in, meta); err != nil {
		return p.abort(ctx, err)
	}
	if opts.noWait {
		return p.queue(ctx, meta.Metadata)
	}
	return p.finalize(ctx, meta.Metadata)
}

// callersTrace continues the trace of the program that started this one.
func callersTrace(ctx context.Context) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{
		"traceparent": os.Getenv("TRACEPARENT"), "tracestate": os.Getenv("TRACESTATE"),
	})
}

// publication is one attempt at sending a file.
type publication struct {
	publishOptions
	out     *console
	broker  *broker.Broker
	attempt intake.Attempt
}

func (p publication) sendRows(ctx context.Context, in input, meta intake.Description) error {
	if in.typed {
		p.out.note("Reading rows from the terminal; end them with Ctrl-D.")
	}
	sent := p.out.countBytes("sending", in.size)
	defer sent.stop()
	return p.attempt.Send(ctx, intake.Input{Source: io.TeeReader(in, sent), Name: in.name, RowsAt: p.rowsAt, Piped: in.size == unknownTotal}, meta)
}

func (p publication) queue(ctx context.Context, meta client.Metadata) error {
	if err := p.attempt.Queue(ctx, meta); err != nil {
		return p.abort(ctx, err)
	}
	id, rows := meta.ID, p.attempt.Rows()
	p.out.note("Queued %s. The verdict is an event; see `sinkworker watch`.", plural(rows, "row"))
	return p.out.result(p.asJSON, struct {
		partition.Location
		RecordCount int64 `json:"record_count"`
	}{partition.Locate(id), rows}, id.Path())
}

func (p publication) finalize(ctx context.Context, meta client.Metadata) error {
	if err := p.attempt.Flush(ctx); err != nil {
		return p.abort(ctx, err)
	}

	stopExplaining := p.explainSilence(ctx)
	verdict, err := p.attempt.Finalize(ctx, meta)
	stopExplaining()
	switch {
	case errors.Is(err, client.ErrNoVerdict):
		return fmt.Errorf("no verdict on %s. It stays queued, or parked if the store refuses it, and a worker will take it up. "+
			"`sinkworker where %[1]s` says which, and `sinkworker status` whether a worker is running", meta.ID)
	case errors.As(err, new(*client.RejectedError)):
		return err
	case err != nil:
		return p.abort(ctx, err)
	}
	p.out.note("Finalized %s (%s) in %s", plural(verdict.RecordCount, "row"), byteSize(verdict.PayloadBytes), verdict.PayloadURI)
	return p.out.result(p.asJSON, verdict, verdict.Path)
}

// abort has the attempt's rows dropped, even after Ctrl-C, and returns the cause. That
// is then the last line printed, which is the one that schedulers show.
func (p publication) abort(ctx context.Context, cause error) error {
	cause = cmp.Or(ctx.Err(), cause)
	if err := p.attempt.Abort(ctx, cause); err != nil {
		p.out.note("The attempt could not be aborted. A new one replaces any rows that it sent, and `sinkworker discard` drops them.")
	} else {
		p.out.note("The attempt was aborted.")
	}
	return cause
}
