package ledger

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file gets from the chain what a damaged index has lost.

// Reindex builds the index anew, beside any writers.
func Reindex(ctx context.Context, s store.Store) error {
	if err := dropIndex(ctx, s); err != nil {
		return err
	}
	_, err := NewWriter(s, sched.System{}).View(ctx)
	return err
}

// readPage returns rows that may point into buffer.
func (v *View) readPage(ctx context.Context, p page, buffer *bytes.Buffer) ([]row, error) {
	rows, err := p.read(ctx, v.store, buffer)
	if !v.tolerant || !errors.Is(err, ErrIndex) {
		return rows, err
	}
	rows, chainErr := p.fromChain(ctx, v.store)
	if chainErr != nil || pageName(leadingNumber(p.Name), pageText(rows)) != p.Name {
		return nil, errors.Join(err, chainErr)
	}
	return rows, nil
}

// fromChain reads the chain as far as the file for which the page was written.
func (p page) fromChain(ctx context.Context, s store.Store) ([]row, error) {
	var entries []Entry
	var runs []events.Run
	isElsewhere := func(key string) bool { return key < p.First || key > p.Last }
	for link, err := range Chain(ctx, s) {
		if err != nil {
			return nil, err
		}
		entries = append(entries, slices.DeleteFunc(link.Entries, func(e Entry) bool { return isElsewhere(keyOf(e.ID)) })...)
		runs = append(runs, slices.DeleteFunc(link.Runs, func(r events.Run) bool { return isElsewhere(keyOfOutcome(r.RunID)) })...)
		if link.Number >= leadingNumber(p.Name) {
			break
		}
	}
	return rowsOf(entries, runs)
}
