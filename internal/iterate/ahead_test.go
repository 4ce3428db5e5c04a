package iterate

import (
	"context"
	"errors"
	"iter"
	"slices"
	"testing"
	"testing/synctest"
)

func TestAheadKeepsOrderAndMakesOneItemEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []int
		var made int
		var last error
		counted := OneByOne(numbers(3, errors.ErrUnsupported), func(i int) (int, error) {
			made++
			return i, nil
		})
		for i, err := range Ahead(t.Context(), func(context.Context) iter.Seq2[int, error] { return counted }) {
			synctest.Wait()
			if last = err; err == nil {
				got = append(got, i)
			}
			if want := min(len(got)+1, 3); made != want {
				t.Errorf("after %v it has made %d, want %d", got, made, want)
			}
		}
		if !slices.Equal(got, []int{0, 1, 2}) || !errors.Is(last, errors.ErrUnsupported) {
			t.Errorf("got %v, and then %v", got, last)
		}
	})
}

func TestAheadEndsItsWorkWhenTheCallerStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ended bool
		for _, err := range Ahead(t.Context(), func(ctx context.Context) iter.Seq2[int, error] {
			return OneByOne(numbers(2, nil), func(i int) (int, error) {
				if i > 0 {
					<-ctx.Done()
					ended = true
				}
				return i, nil
			})
		}) {
			if err != nil {
				t.Error(err)
			}
			break
		}
		if !ended {
			t.Error("the work has outlasted its caller")
		}
	})
}
