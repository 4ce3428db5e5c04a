package ledger

import (
	"context"
	"slices"
)

// A partition whose files the store refuses for a while must neither hold up the others nor
// be forgotten. Each file of the chain carries such partitions on, until they can be read.

// maxUnread bounds that list. Any more are left to announce.
const maxUnread = 100

func has(entries []Entry, e Entry) bool {
	return slices.ContainsFunc(entries, func(other Entry) bool { return other.ID == e.ID })
}

// withUnread returns a new list, since a view may share the old one.
func withUnread(list, more []Entry) []Entry {
	list = slices.Clone(list)
	for _, e := range more {
		if len(list) < maxUnread && !has(list, e) {
			list = append(list, e)
		}
	}
	return list
}

// retryUnread tries the unread partitions again, once in some intervals.
func (r *Recorder) retryUnread(ctx context.Context) error {
	tried := r.seen.Load().Unread
	if len(tried) == 0 || r.age(r.retried) < 4*r.interval {
		return nil
	}
	r.retried = r.scheduler.Now()
	var filled Filled
	entries, err := r.writer.complete(ctx, r.sink, slices.Clone(tried), &filled)
	if err != nil {
		return err
	}
	if err := r.noteUnread(ctx, entries, tried, filled.unread); err != nil {
		return err
	}
	_, err = r.look(ctx)
	return err
}

// noteUnread appends entries, and replaces the tried partitions by those that are still unread.
func (r *Recorder) noteUnread(ctx context.Context, entries, tried, still []Entry) error {
	_, err := r.writer.append(ctx, entries, func(p *progress, _ uint64) bool {
		before := p.Unread
		kept := slices.DeleteFunc(slices.Clone(before), func(e Entry) bool { return has(tried, e) && !has(still, e) })
		p.Unread = withUnread(kept, still)
		return len(kept) != len(before) || len(p.Unread) != len(kept)
	})
	return err
}
