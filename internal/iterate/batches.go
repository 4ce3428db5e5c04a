package iterate

import "iter"

// Batches yields the items in groups of a size, of which the last may be smaller.
func Batches[Item any](items iter.Seq2[Item, error], size int) iter.Seq2[[]Item, error] {
	return func(yield func([]Item, error) bool) {
		var batch []Item
		for item, err := range items {
			if err != nil {
				if len(batch) == 0 || yield(batch, nil) {
					yield(nil, err)
				}
				return
			}
			if batch = append(batch, item); len(batch) == size {
				if !yield(batch, nil) {
					return
				}
				batch = nil
			}
		}
		if len(batch) > 0 {
			yield(batch, nil)
		}
	}
}
