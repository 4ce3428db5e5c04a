package ledger

import (
	"context"
	"errors"
	"hash/maphash"
	"sort"
	"time"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file is for those who go through the chain in order, and keep their place.

// SHA256 returns the digest of the view's last file.
func (v *View) SHA256() string { return v.tip.SHA256 }

// Unread returns the finalized partitions that cannot be recorded yet.
func (v *View) Unread() []Entry { return v.tip.Unread }

// Has reports whether the chain still has a file as it was.
func Has(ctx context.Context, s store.Store, number uint64, sha256 string) (bool, error) {
	f, err := readFile(ctx, s, number)
	if errors.Is(err, store.ErrNotFound) {
		return number == 0, nil
	}
	return f.SHA256 == sha256, err
}

// File returns a file of the chain. For one that is damaged or missing it returns all that only
// the index still knows.
func (v *View) File(ctx context.Context, number uint64) (File, error) {
	f, err := readFile(ctx, v.store, number)
	if !errors.Is(err, store.ErrNotFound) && (err != nil || f.Damage == nil) {
		return f, err
	}
	f.Entries = nil
	type line struct {
		key    string
		action Action
	}
	seed, inChain := maphash.MakeSeed(), map[uint64]bool{}
	for link, err := range Chain(ctx, v.store) {
		if err != nil {
			return f, err
		}
		for _, e := range link.Entries {
			inChain[maphash.Comparable(seed, line{keyOf(e.ID), e.Action})] = link.Damage == nil
		}
	}
	for e, err := range v.Entries(ctx, "") {
		if err != nil {
			return f, err
		}
		if !inChain[maphash.Comparable(seed, line{keyOf(e.ID), e.Action})] {
			f.Entries = append(f.Entries, e)
		}
	}
	f.Runs, err = v.EndedRuns(ctx)
	return f, err
}

// LastWrittenBefore returns the number of the last file from before a time, or 0.
func (v *View) LastWrittenBefore(ctx context.Context, t time.Time) (number uint64, failure error) {
	number = uint64(sort.Search(int(v.Last()), func(i int) bool {
		f, err := readFile(ctx, v.store, uint64(i+1))
		if !errors.Is(err, store.ErrNotFound) {
			failure = errors.Join(failure, err)
		}
		return f.Written().IsZero() || !f.Written().Before(t)
	}))
	return number, failure
}
