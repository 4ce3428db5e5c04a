package spool_test

import (
	"testing"

	"github.com/sinkworker/sinkworker/internal/sink/sinktest"
	"github.com/sinkworker/sinkworker/internal/sink/spool"
)

func TestConformance(t *testing.T) { sinktest.RunVolume(t, spool.NewDir(t.TempDir())) }
