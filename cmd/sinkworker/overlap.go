package main

import (
	"context"
	"iter"
	"sync"
)

// overlapping is how many requests a command has under way at once. It hides an
// object store's latency, and bounds memory.
const overlapping = 8

// overlap yields work's result for each item, in the items' order, while it works on
// those that follow. The first error ends the sequence, and no work outlasts it.
func overlap[Item, Result any](ctx context.Context, items iter.Seq2[Item, error], work func(context.Context, Item) (Result, error)) iter.Seq2[Result, error] {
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
				if <-next.done; !yield(next.result, next.err) || next.err != nil {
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
			if !drainTo(overlapping - 1) {
				return
			}
		}
		drainTo(0)
	}
}
