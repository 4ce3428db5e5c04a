// Package iterate combines sequences that can fail. Each ends at its first error.
package iterate

import (
	"context"
	"iter"
	"slices"
	"sync"
)

// Overlapping is how many requests one operation has under way at once. It hides an
// object store's latency, and bounds memory.
const Overlapping = 8

// Overlap yields work's result for each item, in the items' order, while it works on
// those that follow. The first error ends the sequence, and no work outlasts it.
func Overlap[Item, Result any](ctx context.Context, items iter.Seq2[Item, error], work func(context.Context, Item) (Result, error)) iter.Seq2[Result, error] {
	return OverlapBy(ctx, Overlapping, items, work)
}

// OverlapBy is Overlap with up to width items under way.
func OverlapBy[Item, Result any](ctx context.Context, width int, items iter.Seq2[Item, error], work func(context.Context, Item) (Result, error)) iter.Seq2[Result, error] {
	type job struct {
		done   chan struct{}
		result Result
		err    error
	}
	return func(yield func(Result, error) bool) {
		var workers sync.WaitGroup
		defer workers.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()

		var queue []*job
		drainTo := func(length int) bool {
			for ; len(queue) > length; queue = queue[1:] {
				next := queue[0]
				<-next.done
				if !yield(next.result, next.err) || next.err != nil {
					return false
				}
			}
			return true
		}
		for item, err := range items {
			if err != nil {
				if drainTo(0) {
					yield(*new(Result), err)
				}
				return
			}
			j := &job{done: make(chan struct{})}
			queue = append(queue, j)
			workers.Go(func() {
				defer close(j.done)
				j.result, j.err = work(ctx, item)
			})
			if !drainTo(width - 1) {
				return
			}
		}
		drainTo(0)
	}
}

// OneByOne is Overlap for work that changes something, and so must not run ahead of
// its caller.
func OneByOne[Item, Result any](items iter.Seq2[Item, error], work func(Item) (Result, error)) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		for item, err := range items {
			var result Result
			if err == nil {
				result, err = work(item)
			}
			if !yield(result, err) || err != nil {
				return
			}
		}
	}
}

// Only yields the items that keep accepts, and any error.
func Only[Item any](items iter.Seq2[Item, error], keep func(Item) bool) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		for item, err := range items {
			if err == nil && !keep(item) {
				continue
			}
			if !yield(item, err) || err != nil {
				return
			}
		}
	}
}

// Expand yields all that expand gives for each item in turn.
func Expand[Item, Result any](items iter.Seq2[Item, error], expand func(Item) iter.Seq2[Result, error]) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		for item, err := range items {
			if err != nil {
				yield(*new(Result), err)
				return
			}
			for result, err := range expand(item) {
				if !yield(result, err) || err != nil {
					return
				}
			}
		}
	}
}

// Flatten yields the items of each batch in turn.
func Flatten[Item any](batches iter.Seq2[[]Item, error]) iter.Seq2[Item, error] {
	return Expand(batches, Each)
}

// Concat yields the items of each sequence in turn.
func Concat[Item any](parts ...iter.Seq2[Item, error]) iter.Seq2[Item, error] {
	return Expand(Each(parts), func(part iter.Seq2[Item, error]) iter.Seq2[Item, error] { return part })
}

// Collect returns the items, or the first error.
func Collect[Item any](items iter.Seq2[Item, error]) ([]Item, error) {
	var all []Item
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		if len(all) == cap(all) {
			all = slices.Grow(all, len(all)) // Left to append, a long list is copied five times over.
		}
		all = append(all, item)
	}
	return all, nil
}

// Each yields items, with no error.
func Each[Item any](items []Item) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		for _, item := range items {
			if !yield(item, nil) {
				return
			}
		}
	}
}

// Failure yields err alone.
func Failure[Item any](err error) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) { yield(*new(Item), err) }
}
