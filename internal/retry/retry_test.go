package retry_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sinkworker/sinkworker/internal/retry"
)

var errBusy = errors.New("busy")

func TestWhenTryingEnds(t *testing.T) {
	errGone := retry.Final(errors.New("gone"))
	for name, tc := range map[string]struct {
		policy  retry.Policy
		results []error
		want    error
	}{
		"success":                 {results: []error{errBusy, errBusy, nil}},
		"a wrapped final error":   {results: []error{errBusy, fmt.Errorf("reading: %w", errGone)}, want: errGone},
		"the tries being used up": {policy: retry.Policy{Tries: 2}, results: []error{errBusy, errBusy}, want: errBusy},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				calls := 0
				err := tc.policy.Do(t.Context(), func() error {
					calls++
					return tc.results[calls-1]
				})
				if !errors.Is(err, tc.want) || calls != len(tc.results) {
					t.Errorf("got %v after %d calls, want %v after %d", err, calls, tc.want, len(tc.results))
				}
			})
		})
	}
}

func TestADeadlineNamesTheLastFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		err := retry.Policy{}.Do(ctx, func() error { return errBusy })
		if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, errBusy) {
			t.Errorf("got %v", err)
		}
	})
}

func TestPausesDoubleUpToTheLongest(t *testing.T) {
	policy := retry.Policy{First: 3 * time.Second, Longest: 30 * time.Second}
	for failures, most := range map[int]time.Duration{1: 3 * time.Second, 3: 12 * time.Second, 5: 30 * time.Second, 1000: 30 * time.Second} {
		if pause := policy.Pause(failures); pause > most || pause < most*2/3 {
			t.Errorf("after %d failures the pause is %s, want a little under %s", failures, pause, most)
		}
	}
}
