package ledger

import (
	"cmp"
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

// Has reports whether the chain still has a file, and no other in its place.
func Has(ctx context.Context, s store.Store, number uint64, sha256 string) (bool, error) {
	f, err := readFile(ctx, s, number)
	if errors.Is(err, store.ErrNotFound) {
		return number == 0, nil
	}
	return f.SHA256 == sha256 || f.Damage != nil, err
}

// File returns a file of the chain. One that is damaged or missing has a Damage, and all that only
// the index still knows, in another order.
func (v *View) File(ctx context.Context, number uint64) (File, error) {
	f, err := readFile(ctx, v.store, number)
	if !errors.Is(err, store.ErrNotFound) && (err != nil || f.Damage == nil) {
		return f, err
	}
	f.Entries, f.Damage = nil, cmp.Or(f.Damage, err)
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
func (v *View) LastWrittenBefore(ctx context.Context, t time.Time) (uint64, error) {
	f, err := v.lastWith(ctx, func(h header) bool { return h.Written.Before(t) })
	return f.Number, err
}

// EndOfVersion1 returns when the last file of that format was written, or the zero time.
func (v *View) EndOfVersion1(ctx context.Context) (time.Time, error) {
	f, err := v.lastWith(ctx, func(h header) bool { return h.Version == 1 })
	return f.Written(), err
}

// lastWith finds the end of the files at the chain's start that pass a test. Damage makes it an earlier one.
func (v *View) lastWith(ctx context.Context, test func(header) bool) (last File, failure error) {
	sort.Search(int(v.Last()), func(i int) bool {
		f, err := readFile(ctx, v.store, uint64(i+1))
		if !errors.Is(err, store.ErrNotFound) {
			failure = errors.Join(failure, err)
		}
		if f.Written().IsZero() || !test(f.header) {
			return true
		}
		last = f
		return false
	})
	return last, failure
}
