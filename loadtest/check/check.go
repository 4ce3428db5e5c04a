// Package check compares what a run left behind, in storage and in the streams
// of events and dead letters, with what was sent. It shares no code with the
// worker.
package check

import (
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/loadtest/gaql"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// Store reads files by their slash-separated names under the root.
type Store interface {
	// Open returns a file and when it was written, or fs.ErrNotExist.
	Open(ctx context.Context, name string) (io.ReadCloser, time.Time, error)
	// List returns the names of all files.
	List(ctx context.Context) ([]string, error)
}

// Sent is everything that the extractors did.
type Sent struct {
	Partitions []Partition
	// Excuses holds, by tag, the only messages that may be rejected.
	Excuses map[string]Excuse
	// Aborted holds the attempts for which an abort was sent.
	Aborted []wire.Attempt
	// Deleted holds the partitions that an operator deleted. None is among Partitions.
	Deleted []wire.ID
	// Recorded means that the workers have had time to put every partition in the ledger.
	Recorded bool
}

// Partition is the attempt that an extractor completed.
type Partition struct {
	Attempt wire.Attempt
	Report  gaql.Report
}

// Checker is told of events and dead letters as they appear, and then gives its
// verdict. It is not safe for concurrent use.
type Checker struct {
	store       Store
	firstSeen   map[wire.ID]snapshot
	finalized   map[wire.ID][]wire.Event
	rejected    []wire.Event
	deleted     map[wire.ID]bool
	deadLetters map[uint64]wire.DeadLetter
}

// New returns a Checker of store.
func New(store Store) *Checker {
	return &Checker{
		store:       store,
		deleted:     map[wire.ID]bool{},
		firstSeen:   map[wire.ID]snapshot{},
		finalized:   map[wire.ID][]wire.Event{},
		deadLetters: map[uint64]wire.DeadLetter{},
	}
}

// Event records an event. A partition's first finalized event has its files
// read at once, so the sooner it is called, the more changes are caught. After
// an error nothing is recorded.
func (c *Checker) Event(ctx context.Context, event wire.Event) error {
	if event.Type == wire.Deleted {
		c.deleted[event.Data.ID] = true
		return nil
	}
	if event.Type != wire.Finalized {
		c.rejected = append(c.rejected, event)
		return nil
	}
	id := event.Data.ID
	if _, seen := c.firstSeen[id]; !seen {
		files, err := takeSnapshot(ctx, c.store, id)
		if err != nil {
			return err
		}
		c.firstSeen[id] = files
	}
	c.finalized[id] = append(c.finalized[id], event)
	return nil
}

// DeadLetter records a dead letter. Repeats count once.
func (c *Checker) DeadLetter(letter wire.DeadLetter) { c.deadLetters[letter.Sequence] = letter }

// Rejections returns the number of messages that were dead-lettered.
func (c *Checker) Rejections() int { return len(c.deadLetters) }

// Verdict reads every file and counts the damage. An error means that storage
// could not be read, and nothing is known.
func (c *Checker) Verdict(ctx context.Context, sent Sent) (Result, error) {
	var result Result
	names, err := c.store.List(ctx)
	if err != nil {
		return Result{}, fmt.Errorf("list the store: %w", err)
	}
	names = c.setDeletedAside(sent, names, &result)
	folders := map[string]bool{}
	for _, p := range sent.Partitions {
		folders[p.Attempt.ID.Path()] = true
		if err := c.checkPartition(ctx, p, &result); err != nil {
			return Result{}, err
		}
	}
	for id, events := range c.finalized {
		if !folders[id.Path()] {
			result.note(EventsWrong, len(events), id.Path()+" was never completed")
		}
	}
	c.checkRejections(sent, &result)

	if sent.Recorded {
		if err := c.checkLedger(ctx, sent, names, &result); err != nil {
			return Result{}, err
		}
	}
	for _, name := range names {
		if isStray(name, folders) {
			result.note(StrayFiles, 1, name)
		}
	}
	slices.Sort(result.Findings)
	return result, nil
}

// isStray reports whether a file has no business in a store where nothing is
// unfinished. The worker's own folder may hold what users' globs do not match.
func isStray(name string, folders map[string]bool) bool {
	folder, file := path.Dir(name), path.Base(name)
	if strings.HasPrefix(name, "_sinkworker/") {
		return file == wire.MetadataFile || strings.HasPrefix(file, wire.PayloadFile)
	}
	return !folders[folder] || (file != wire.PayloadFile && file != wire.MetadataFile)
}
