package iterate

import (
	"context"
	"iter"
	"sync"
)

// Ahead yields the items of a sequence, and has the next one made while its caller is busy with the
// last. The sequence's context ends when the caller stops, and no work outlasts that.
func Ahead[Item any](ctx context.Context, items func(context.Context) iter.Seq2[Item, error]) iter.Seq2[Item, error] {
	type made struct {
		item Item
		err  error
	}
	return func(yield func(Item, error) bool) {
		var maker sync.WaitGroup
		defer maker.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		ready, stopped := make(chan made), make(chan struct{})
		defer close(stopped)

		maker.Go(func() {
			defer close(ready)
			for item, err := range items(ctx) {
				select {
				case ready <- made{item, err}:
				case <-stopped:
					return
				}
			}
		})
		for next := range ready {
			if !yield(next.item, next.err) || next.err != nil {
				return
			}
		}
	}
}
