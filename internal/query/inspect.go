package query

import (
	"cmp"
	"context"
	"slices"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// What an Inspection holds at most.
const (
	eventsOfKind = 50
	mostRelated  = 10
)

// Inspection is all that can be told of one partition without opening its files.
type Inspection struct {
	Whereabouts
	// Events are those that the broker still has, oldest first.
	Events []events.Event
	// OtherRuns have its key. OtherDates have its customer and query: first those of its
	// own run, and then the newest.
	OtherRuns, OtherDates []Whereabouts
	Unchecked             []Unchecked
}

// Inspect looks into a partition. Its ID may be invalid, as that of a rejected message can be.
func (s System) Inspect(ctx context.Context, id partition.ID) (Inspection, error) {
	in := Inspection{Whereabouts: Judge(id, nil)}
	sel := validParts(id)
	if sel.Selector[partition.CustomerID] != "" && sel.Selector[partition.QueryName] != "" {
		sel.Selector[partition.LogicalDate], sel.Selector[partition.Run] = "", ""
	}
	q, err := s.Open(ctx, sel)
	if err != nil {
		return in, err
	}
	in.Unchecked = q.Unchecked
	for row, err := range q.Partitions(ctx) {
		switch w := row.Whereabouts; {
		case err != nil:
			return in, err
		case w.ID == id:
			in.Whereabouts = w
		case w.Key == id.Key:
			in.OtherRuns = append(in.OtherRuns, w)
		case w.Source == id.Source && w.CustomerID == id.CustomerID && w.QueryName == id.QueryName:
			in.OtherDates = append(in.OtherDates, w)
		}
	}
	in.OtherRuns, in.OtherDates = nearest(in.OtherRuns, id.RunID), nearest(in.OtherDates, id.RunID)
	// Only a question about the partition itself finds a deletion that left no folder.
	if in.State != StateFinalized && id.Validate() == nil {
		if in.Whereabouts, _, err = s.StateOf(ctx, id); err != nil {
			return in, err
		}
	}

	unchecked := gaps(slices.Clone(in.Unchecked))
	if s.Broker != nil {
		unchecked.try(ctx, "its events", func(ctx context.Context) error { return in.readEvents(ctx, s) })
	}
	in.Unchecked = unchecked
	return in, ctx.Err()
}

// validParts picks by those parts of id that are valid.
func validParts(id partition.ID) partition.Selection {
	sel := Exactly(id)
	for d, value := range sel.Selector {
		if partition.Dimension(d).Validate(value) != nil {
			sel.Selector[d] = ""
		}
	}
	return sel
}

// nearest returns the first few of related, with those of run first, and then the newest.
func nearest(related []Whereabouts, run partition.RunID) []Whereabouts {
	order := func(w Whereabouts) string {
		if w.RunID == run {
			return "~" // It sorts after any run ID.
		}
		return string(w.RunID)
	}
	slices.SortFunc(related, func(a, b Whereabouts) int {
		return cmp.Or(cmp.Compare(order(b), order(a)), cmp.Compare(b.LogicalDate, a.LogicalDate))
	})
	return slices.Clone(related[:min(len(related), mostRelated)])
}

func (in *Inspection) readEvents(ctx context.Context, s System) error {
	// A rejection's subject lacks a customer ID that was sent with hyphens.
	anonymous := in.ID
	anonymous.CustomerID = ""
	for _, subject := range slices.Compact([]string{
		events.TypeRejected.Subject(anonymous), events.TypeRejected.Subject(in.ID),
		events.TypeFinalized.Subject(in.ID), events.TypeDeleted.Subject(in.ID),
	}) {
		found := 0
		for event, err := range s.events(ctx, subject, 0) {
			if err != nil {
				return err
			}
			if event.Partition().AsMeant() == in.ID {
				in.Events = append(in.Events, event)
				found++
			}
			if found == eventsOfKind {
				break
			}
		}
	}
	slices.SortStableFunc(in.Events, func(a, b events.Event) int { return a.Time.Compare(b.Time) })
	return nil
}
