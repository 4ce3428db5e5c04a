package plan

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Keys is the keys of a plan, each once and in order. It holds each value of a part once, so a
// key takes 16 bytes. It never changes.
type Keys struct {
	// values are those of each part, in order.
	values [partition.Run][]string
	keys   []places
}

// places has the index of each of a key's parts among that part's values.
type places [partition.Run]uint32

func comparePlaces(a, b places) int { return slices.Compare(a[:], b[:]) }

var errTooMany = fmt.Errorf("a plan has at most %s keys; divide them among several runs", humanize.Comma(partition.MaxPlanned))

// CollectKeys takes keys in any order, and any number of times each. All must be valid, and there must be some.
func CollectKeys(keys iter.Seq2[partition.Key, error]) (*Keys, error) {
	k := new(Keys)
	var numbers [partition.Run]map[string]uint32
	for d := range numbers {
		numbers[d] = map[string]uint32{}
	}
	// Until all have come, values are numbered as they first appear.
	for key, err := range keys {
		if err != nil {
			return nil, err
		}
		var at places
		parts := partition.ID{Key: key}.Parts()
		for d := range partition.Run {
			number, known := numbers[d][parts[d]]
			if !known {
				if err := d.Validate(parts[d]); err != nil {
					return nil, err
				}
				number = uint32(len(numbers[d]))
				numbers[d][strings.Clone(parts[d])] = number
			}
			at[d] = number
		}
		if k.keys = append(k.keys, at); len(k.keys) > partition.MaxPlanned*5/4 {
			if err := k.compact(); err != nil {
				return nil, err
			}
		}
	}
	for d := range partition.Run {
		k.values[d] = slices.Sorted(maps.Keys(numbers[d]))
		rank := make([]uint32, len(k.values[d]))
		for i, value := range k.values[d] {
			rank[numbers[d][value]] = uint32(i)
		}
		for i := range k.keys {
			k.keys[i][d] = rank[k.keys[i][d]]
		}
	}
	return k, k.compact()
}

func (k *Keys) compact() error {
	slices.SortFunc(k.keys, comparePlaces)
	switch k.keys = slices.Compact(k.keys); {
	case len(k.keys) == 0:
		return errors.New("a plan needs at least one key")
	case len(k.keys) > partition.MaxPlanned:
		return errTooMany
	}
	return nil
}

// ReadKeys returns the keys of a run's plan.
func ReadKeys(ctx context.Context, s *sink.Site, run partition.RunID) (*Keys, error) {
	reader, err := s.OpenPartition(ctx, partition.PlanOf(run))
	if err != nil {
		return nil, explain(run, err)
	}
	keys, err := CollectKeys(iterate.OneByOne(reader.Rows(ctx), func(row []byte) (partition.Key, error) {
		key, err := events.ParseKey(row)
		if err != nil {
			return key, fmt.Errorf("%w: %w", sink.ErrDamaged, err)
		}
		return key, nil
	}))
	return keys, explain(run, err)
}

// Len returns the number of keys.
func (k *Keys) Len() int { return len(k.keys) }

// All yields the keys in order.
func (k *Keys) All() iter.Seq[partition.Key] {
	return func(yield func(partition.Key) bool) {
		for i := range k.keys {
			if !yield(k.at(i)) {
				return
			}
		}
	}
}

func (k *Keys) at(i int) partition.Key {
	var parts partition.Parts
	for d, place := range k.keys[i] {
		parts[d] = k.values[d][place]
	}
	return parts.ID().Key
}

// index is the inverse of at.
func (k *Keys) index(key partition.Key) (int, bool) {
	var at places
	parts := partition.ID{Key: key}.Parts()
	for d := range partition.Run {
		place, found := slices.BinarySearch(k.values[d], parts[d])
		if !found {
			return 0, false
		}
		at[d] = uint32(place)
	}
	return slices.BinarySearchFunc(k.keys, at, comparePlaces)
}
