package filesystem_test

import (
	"testing"

	"github.com/sinkworker/sinkworker/internal/sink/filesystem"
	"github.com/sinkworker/sinkworker/internal/sink/sinktest"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

func TestConformance(t *testing.T) {
	sinktest.Run(t, func(t *testing.T) store.Store {
		s, err := filesystem.Open(t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		return s
	})
}
