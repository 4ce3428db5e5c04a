package ops

import (
	"context"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// refusal is an item that failed while the store served other requests.
type refusal[Item any] struct {
	item Item
	err  error
}

// tryEach calls work for a few items at a time, and goes on past those that fail alone. It fails only with the whole store.
func tryEach[Item any](ctx context.Context, s store.Store, items []Item, work func(context.Context, Item) error) ([]refusal[Item], error) {
	tried := iterate.Overlap(ctx, iterate.Each(items), func(ctx context.Context, item Item) (refusal[Item], error) {
		err := work(ctx, item)
		if store.FailsAlone(ctx, s, err) {
			return refusal[Item]{item, err}, nil
		}
		return refusal[Item]{}, err
	})
	return iterate.Collect(iterate.Only(tried, func(r refusal[Item]) bool { return r.err != nil }))
}
