package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// incomplete is a partition that has left traces in the store, and is not finalized.
type incomplete struct {
	located
	// State is "staged", or "no_metadata" for a folder that has only a payload.
	State string `json:"state"`
	// Attempt and Rows are known only of a staged one.
	Attempt *int64    `json:"attempt,omitempty"`
	Rows    *int64    `json:"rows,omitempty"`
	Bytes   int64     `json:"bytes"`
	Written time.Time `json:"written_at"`
}

func staged(u sink.Unfinished) incomplete {
	return incomplete{locate(u.ID), "staged", &u.Attempt, &u.Rows, u.Bytes, u.LastStaged.UTC()}
}

const incompleteFormat = "%-11s  " + detailsFormat

func (p incomplete) String() string {
	rows := "?"
	if p.Rows != nil {
		rows = strconv.FormatInt(*p.Rows, 10)
	}
	return fmt.Sprintf(incompleteFormat, p.State, rows, compactSize(p.Bytes), timestamp(p.Written), p.Path)
}

func (l lister) listIncomplete(ctx context.Context, sel partition.Selector) error {
	for u, err := range l.sink.ListUnfinished(ctx, sel) {
		if err != nil {
			return err
		}
		if err := l.printIncomplete(staged(u)); err != nil {
			return err
		}
	}
	for folder, err := range l.sink.Walk(ctx, sel) {
		if err != nil {
			return err
		}
		payload, hasPayload := folder.Payload()
		if !hasPayload || folder.Finalized() {
			continue
		}
		// A worker that died while finalizing left both, and it is listed above.
		_, isStaged, err := l.sink.FindUnfinished(ctx, folder.ID)
		if err == nil && !isStaged {
			err = l.printIncomplete(incomplete{located: locate(folder.ID), State: "no_metadata", Bytes: payload.Size, Written: payload.Modified.UTC()})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l lister) printIncomplete(p incomplete) error {
	if l.long {
		return l.printRow(p, fmt.Sprintf(incompleteFormat, "STATE", "ROWS", "SIZE", "WRITTEN", "PATH"))
	}
	l.listed.done.Add(1)
	return l.out.result(l.asJSON, p, p.Path)
}
