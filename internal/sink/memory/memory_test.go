package memory_test

import (
	"errors"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/sinktest"
	"github.com/sinkworker/sinkworker/internal/sink/spool"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

func TestConformance(t *testing.T) {
	sinktest.RunSpooling(t,
		func(*testing.T) store.Store { return memory.NewStore(time.Now) },
		func(*testing.T) spool.Volume { return memory.NewVolume() },
		spool.Limits{Buffer: 16, Memory: 64, Resting: 32})
}

func TestVolumeConformance(t *testing.T) { sinktest.RunVolume(t, memory.NewVolume()) }

func TestACloneGoesItsOwnWayAndCanBeRestored(t *testing.T) {
	s, ctx := memory.NewStore(time.Now), t.Context()
	if err := s.Create(ctx, "before", store.Bytes(nil)); err != nil {
		t.Fatal(err)
	}
	backup := s.Clone()
	if err := errors.Join(s.Delete(ctx, "before"), s.Create(ctx, "after", store.Bytes(nil))); err != nil {
		t.Fatal(err)
	}
	s.Restore(backup)
	for name, want := range map[string]bool{"before": true, "after": false} {
		if _, found := s.Content(name); found != want {
			t.Errorf("%s: found is %v", name, found)
		}
	}
}
