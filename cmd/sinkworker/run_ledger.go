package main

import (
	"context"
	"sync"
	"time"

	"github.com/sinkworker/sinkworker/internal/ledger"
)

// workAndRecord keeps the ledger while work runs, and then records its last events.
func (a *app) workAndRecord(ctx context.Context, work func(context.Context) error, recorder *ledger.Recorder) error {
	recording, stop := context.WithCancel(ctx)
	var job sync.WaitGroup
	job.Go(func() { recorder.Run(recording) })
	err := work(ctx)
	stop()
	job.Wait()
	if err != nil {
		return err
	}
	const patience = 3 * time.Second
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	if err := recorder.Flush(ctx); err != nil {
		a.log.Warn("could not bring the ledger up to date; the next worker will", "error", err)
	}
	return nil
}
