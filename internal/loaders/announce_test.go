package loaders

import (
	"errors"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/sinktest"
)

func TestAPartitionThatIsGoneSinceItWasListedIsLeftOutOnlyIfItWasDeleted(t *testing.T) {
	s, listed := sink.NewSite(memory.NewStore(time.Now), sink.Options{}), iterate.Each([]sink.Folder{{ID: sinktest.ID}})
	if _, err := iterate.Collect(describeAll(t.Context(), s, listed)); !errors.Is(err, sink.ErrNotFound) {
		t.Errorf("a missing partition gives %v", err)
	}
	if err := s.Endings().Delete(t.Context(), sinktest.ID); err != nil {
		t.Fatal(err)
	}
	if got, err := iterate.Collect(describeAll(t.Context(), s, listed)); len(got) > 0 || err != nil {
		t.Errorf("a deleted partition gives %v, %v", got, err)
	}
}
