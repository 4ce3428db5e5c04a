package sim

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// eventStream is RAW_EVENTS.
type eventStream struct {
	created time.Time
	last    uint64
	held    []events.Stored
	// restores counts the times that it has been restored.
	restores int
}

func (s *eventStream) add(event events.Event, now time.Time) {
	body, _ := event.Encode(1 << 20) // The checker misses an event that cannot be read.
	s.last++
	s.held = append(s.held, events.Stored{Sequence: s.last, Time: now, Subject: event.Subject(), Body: body})
}

func (c *connection) EventStream(ctx context.Context) (events.Stream, error) {
	return ask(ctx, c.link, "", func() (events.Stream, error) {
		s := &c.server.events
		state := events.Stream{Created: s.created, First: s.last + 1, Last: s.last}
		if len(s.held) > 0 {
			state.First, state.LastStored = s.held[0].Sequence, s.held[len(s.held)-1].Time
		}
		return state, nil
	})
}

func (c *connection) AllEvents(ctx context.Context, first, last uint64) iter.Seq2[events.Stored, error] {
	return func(yield func(events.Stored, error) bool) {
		held, err := ask(ctx, c.link, "", func() ([]events.Stored, error) { return slices.Clone(c.server.events.held), nil })
		if err != nil {
			yield(events.Stored{}, err)
		}
		for _, stored := range held {
			if first <= stored.Sequence && stored.Sequence <= last && !yield(stored, nil) {
				return
			}
		}
	}
}

// chain is the ledger as the checker has seen it grow.
type chain struct {
	files int
	head  string
}

func ledgerName(file int) string {
	return fmt.Sprintf("_sinkworker/ledger/%09d/%012d.jsonl", file/1000, file)
}

// extendedLedger checks that a new file of the ledger continues the one chain, and says only
// what is so, and only once.
func (c *checker) extendedLedger(name string, content []byte) {
	var header struct {
		Previous string `json:"previous_sha256"`
	}
	first, entries, _ := bytes.Cut(content, []byte("\n"))
	if c.chain.files > 0 && !c.store.Durable(ledgerName(c.chain.files)) {
		c.journal.fail("%s follows a file that a power cut could take", name)
	}
	c.chain.files++
	if json.Unmarshal(first, &header) != nil || name != ledgerName(c.chain.files) || header.Previous != c.chain.head {
		c.journal.fail("the ledger forks at %s", name)
	}
	c.chain.head = fmt.Sprintf("%x", sha256.Sum256(content))
	for line := range bytes.Lines(entries) {
		var entry struct {
			partition.ID
			Action  string `json:"action"`
			Payload string `json:"payload_sha256"`
		}
		_ = json.Unmarshal(line, &entry) // What is no entry is about no partition.
		e := c.byCustomer[entry.CustomerID]
		switch {
		case entry.Action == "completed", entry.Action == "withdrawn":
			c.recordedOutcome(entry.RunID, entry.Action)
		case e == nil, e.recorded == "deleted", e.recorded == entry.Action,
			entry.Action == "finalized" && (!e.finalized || !e.doomed && entry.Payload != fmt.Sprintf("%x", sha256.Sum256([]byte(e.payload)))):
			c.journal.fail("the ledger has the wrong entry %s", line)
		default:
			e.recorded = entry.Action
		}
	}
}

// unrecorded names a finalized partition that the ledger lacks, or a deleted one that has a
// file, and returns "" if there is none.
func (c *checker) unrecorded() string {
	for _, e := range c.partitions {
		// If RAW was lost between a partition's files and its event, only announce can record it.
		if e.finalized && e.recorded == "" && (e.announced || !c.rewound) {
			return fmt.Sprintf("%s is not in the ledger", e)
		}
		if files := list(c.store, e.id.Path()); e.recorded == "deleted" && len(files) > 0 {
			return fmt.Sprintf("the deleted %s has %s", e, files[0].Name)
		}
	}
	return ""
}
